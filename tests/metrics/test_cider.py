import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from transformers_grit.metrics import CiderD, cider, ptb_tokenize, score_captions

TEXTS = [
    ["a dog runs on the grass", "a brown dog runs", "the dog is on a lawn"],
    ["a cat sleeps on the sofa", "a cat on a 3 1/2 foot sofa"],
    ["two men ride on the bus"],
]
CORPUS = [[ptb_tokenize(text) for text in item] for item in TEXTS]
PREDICTIONS = ["a dog runs on a a lawn", "a 3 1/2 foot cat", "men ride"]
CANDIDATES = [ptb_tokenize(text) for text in PREDICTIONS]


def scores_of(scorer):
    return scorer.score(CANDIDATES, [scorer.prepare(item) for item in CORPUS])


def test_prepared_references_give_the_scores_of_the_whole_corpus():
    assert scores_of(CiderD.from_references(CORPUS)) == pytest.approx(score_captions(PREDICTIONS, TEXTS).rows["cider"])


def test_a_stream_is_counted_across_chunks(monkeypatch):
    whole = scores_of(CiderD.from_references(CORPUS))
    monkeypatch.setattr(cider, "IMAGES_AT_ONCE", 2)
    assert scores_of(CiderD.from_references(iter(CORPUS))) == pytest.approx(whole)


def test_candidates_that_share_references_are_scored_apart():
    scorer = CiderD.from_references(CORPUS)
    prepared = scorer.prepare(CORPUS[2])
    assert scorer.score([CORPUS[2][0], [], ["zebra"], CORPUS[2][0]], [prepared] * 4) == pytest.approx([10, 0, 0, 10])
    assert scorer.score([], []) == []


def test_any_string_is_a_token():
    corpus = [[[*reference, "<eos>"] for reference in item] for item in CORPUS]
    scorer = CiderD.from_references(corpus)
    finished, unfinished = scorer.score([corpus[2][0], CORPUS[2][0]], [scorer.prepare(corpus[2])] * 2)
    assert finished > unfinished > 0


def test_saved_frequencies_give_the_same_scores(tmp_path):
    scorer = CiderD.from_references(CORPUS)
    scorer.save(tmp_path / "frequencies")
    assert scores_of(CiderD.load(tmp_path / "frequencies")) == scores_of(scorer)


def test_the_stored_hashes_never_change(tmp_path):
    CiderD.from_references([[["a", "dog"]]] * 2).save(tmp_path / "frequencies")
    stored = load_file(tmp_path / "frequencies")
    assert stored["hashes"].tolist() == [3405396810240292928, 11501171807684625465, 15156324696204852934]
    assert stored["frequencies"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [(None, "is not a file of"), ({"format": "cider-d-frequencies", "version": "2"}, "upgrade")],
)
def test_other_safetensors_files_are_refused(tmp_path, metadata, message):
    save_file({"hashes": np.zeros(1)}, tmp_path / "other", metadata)
    with pytest.raises(ValueError, match=message):
        CiderD.load(tmp_path / "other")


def test_misuse_is_named(tmp_path):
    scorer = CiderD.from_references(CORPUS)
    (tmp_path / "notes.txt").write_text("these are not frequencies")
    with pytest.raises(ValueError, match=r"notes\.txt is not a file of"):
        CiderD.load(tmp_path / "notes.txt")
    with pytest.raises(ValueError, match="at least one image"):
        CiderD.from_references([])
    with pytest.raises(ValueError, match="at least one reference"):
        scorer.prepare([])
    with pytest.raises(ValueError, match="not a string"):
        scorer.prepare(["a dog"])
    with pytest.raises(ValueError, match="2 candidates but 1"):
        scorer.score(CANDIDATES[:2], [scorer.prepare(CORPUS[0])])
