import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from transformers_grit.metrics import CiderD, collapse_repeats, ptb_tokenize, score_captions

PREDICTIONS = ["A dog runs on the grass.", "A cat.", "Two men ride a red bus."]
REFERENCES = [["A dog runs on a lawn.", "A brown dog runs."], ["A cat sleeps on the sofa."], ["Two men ride the bus."]]

# Few words, so that n-grams repeat; the fraction is one token to ROUGE-L and two to the others.
words = st.sampled_from(["a", "dog", "cat", "on", "the", "3 1/2"])
captions = st.lists(words, max_size=12).map(" ".join)
reference_sets = st.lists(st.lists(words, min_size=1, max_size=12).map(" ".join), min_size=1, max_size=4)


@given(st.lists(st.tuples(captions, reference_sets), min_size=2, max_size=6))
def test_every_score_equals_pycocoevalcaps(rows):
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    results = {i: [" ".join(ptb_tokenize(prediction))] for i, (prediction, _) in enumerate(rows)}
    truths = {i: [" ".join(ptb_tokenize(text)) for text in item] for i, (_, item) in enumerate(rows)}
    expected = {"rouge_l": Rouge().compute_score(truths, results), "cider": Cider().compute_score(truths, results)}
    for order, pair in enumerate(zip(*Bleu().compute_score(truths, results, verbose=0), strict=True), 1):
        expected[f"bleu_{order}"] = pair

    scores = score_captions(*zip(*rows, strict=True))
    assert scores.overall.keys() == expected.keys()
    for key, (overall, each) in expected.items():
        assert scores.overall[key] == pytest.approx(overall)
        assert scores.rows[key] == pytest.approx(list(each))


def test_karpathy_test_scores(karpathy_rows, karpathy_scores):
    scores = score_captions([row["prediction"] for row in karpathy_rows], [row["references"] for row in karpathy_rows])
    assert scores.overall == pytest.approx({k: v for k, v in karpathy_scores.items() if k != "meteor"}, abs=1e-6)
    assert scores.rows["cider"] == pytest.approx([row["cider"] for row in karpathy_rows], abs=1e-6)


@pytest.mark.parametrize("empty", ["", " \n", "..."])
def test_an_empty_prediction_scores_zero(empty):
    scores = score_captions([empty, *PREDICTIONS[1:]], REFERENCES)
    assert all(rows[0] == 0 and rows[2] > 0 for rows in scores.rows.values())
    assert set(score_captions([empty] * 2, [[empty]] * 2).overall.values()) == {0}


def test_cider_on_one_image_warns_unless_frequencies_are_given(tmp_path, recwarn):
    CiderD.from_references([ptb_tokenize(text) for text in item] for item in REFERENCES).save(tmp_path / "stored")
    alone = score_captions(PREDICTIONS[:1], REFERENCES[:1], cider_frequencies=tmp_path / "stored")
    assert alone.overall["cider"] == pytest.approx(score_captions(PREDICTIONS, REFERENCES).rows["cider"][0])
    assert not recwarn
    with pytest.warns(UserWarning, match="single image is always zero"):
        assert score_captions(PREDICTIONS[:1], REFERENCES[:1]).overall["cider"] == 0


def test_a_domain_is_its_own_corpus_except_for_ciders_frequencies():
    scores = score_captions(PREDICTIONS, REFERENCES, domains=["in-domain", "out-domain", "in-domain"])
    alone = score_captions(PREDICTIONS[::2], REFERENCES[::2]).overall
    assert list(scores.domains) == ["in-domain", "out-domain"]
    assert scores.domains["in-domain"] == pytest.approx({**alone, "cider": np.mean(scores.rows["cider"][::2])})
    assert scores.overall == score_captions(PREDICTIONS, REFERENCES).overall


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "no predictions"),
        (("a dog", [["a dog"]]), "not a single string"),
        ((["a", None], [["a"], ["b"]]), r"predictions\[1\]"),
        ((["a", "b"], [["a"]]), "2 predictions but references for 1"),
        ((["a", "b"], ["a", "b"]), r"references\[0\] must be a list"),
        ((["a", "b"], [["a"], []]), r"references\[1\]"),
        ((["a"], None), "needs references"),
        ((["a"], [["a"]], ["blue"]), "unknown metric blue"),
        ((["a"], None, ["clip_score"]), "needs the images"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        score_captions(*arguments)


@pytest.mark.parametrize(
    ("prediction", "reference", "precision"),
    [
        ("两只狗在海边奔跑。", "两只小狗在海边玩耍", 6 / 8),
        ("犬がTVを見る", "猫がTVを見る。", 5 / 6),
        ("หมาดำ", "หมาด", 4 / 5),
    ],
)
def test_unspaced_scripts_are_scored_by_character(prediction, reference, precision):
    with pytest.warns(UserWarning, match="1 of 2 images are scored by character"):
        scores = score_captions([prediction, "a sign says 北"], [[reference], ["a sign says 北京"]], ["bleu"])
    brevity = np.exp(-1 / 8) if prediction.startswith("两") else 1
    assert scores.rows["bleu_1"] == pytest.approx([precision * brevity, 3 / 4])
    assert scores.to_dict()["scored_by_character"] == 1


def test_counting_in_parts_changes_no_score(monkeypatch):
    whole = score_captions(PREDICTIONS, REFERENCES)
    monkeypatch.setattr("transformers_grit.metrics.scoring.IMAGES_AT_ONCE", 2)
    for key, rows in score_captions(PREDICTIONS, REFERENCES).rows.items():
        assert rows == pytest.approx(whole.rows[key])


def test_collapse_repeats_shortens_only_runs():
    assert collapse_repeats("a a a dog and a dog dog") == "a dog and a dog"
