"""Small and odd data sets, as users bring them."""

import json
import logging
import shutil

import pytest
import torch
from transformers import GenerationConfig, pipeline

from transformers_grit.data.captions import checking
from transformers_grit.training import train
from transformers_grit.training.batches import Position, TrainingBatches
from transformers_grit.training.caption_objectives import SelfCritical
from transformers_grit.training.corpus import CaptionCorpus
from transformers_grit.training.initial_model import initial_captioner
from transformers_grit.training.recipe import ModelOptions

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr on a single image")


@pytest.fixture
def captioned(tmp_path, colour_data):
    """The colour photos with one caption each, and perhaps an emotion."""

    def write(captions, emotions=None):
        folder = shutil.copytree(colour_data[0], tmp_path / "photos")
        rows = [{"image": f"{index}.png", "caption": caption} for index, caption in enumerate(captions)]
        if emotions:
            rows = [row | {"emotion": emotion} for row, emotion in zip(rows, emotions, strict=True)]
        (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder

    return write


@pytest.fixture
def quick_recipe(make_recipe):
    return lambda **changes: make_recipe(**{"max_steps": 1, "freeze": "extractor", "validation_data": []} | changes)


def test_fewer_words_than_beams_and_a_caption_without_any(quick_recipe, captioned, caplog):
    data, vocabulary = captioned(["cat", "dog", "cat", "?!", "dog", "cat"]), {"mode": "new", "min_count": 1}
    with pytest.raises(ValueError, match="num_samples is 5; this vocabulary allows 3"):
        train(quick_recipe(data=data, vocabulary=vocabulary, stages=[{}, {"objective": "self_critical"}]))
    stages = [{}, {"objective": "self_critical", "num_samples": 3, "reward_by_source": True}]
    folder = train(quick_recipe(data=data, vocabulary=vocabulary, stages=stages))
    assert "1, such as '?!'" in caplog.text
    assert "generated_text" in pipeline("image-to-text", model=str(folder))(data / "0.png")[0]


def test_the_self_critical_keys_reach_the_objective(quick_recipe, captioned, colour_data, monkeypatch):
    objectives, forward = [], SelfCritical.forward
    monkeypatch.setattr(SelfCritical, "forward", lambda self, batch: objectives.append(self) or forward(self, batch))
    options = {"objective": "self_critical", "reward_by_source": True, "keep_cross_entropy": 0.3}
    with pytest.raises(ValueError, match="a stream does not allow"):
        train(quick_recipe(data={"path": colour_data[0], "streaming": True}, **options))
    train(quick_recipe(data=[colour_data[0], captioned(["a dog", "a dog"])], **options))
    objective = objectives[-1]
    assert objective.weights["cross_entropy"] == 0.3
    assert [captions for captions, source in objective.reward.source_of.items() if source == 1] == [("a dog",)]


def test_long_captions_can_be_written(quick_recipe, captioned, caplog):
    folder = train(quick_recipe(data=captioned(["一只黑色的小狗在草地上奔跑" * 2 + str(index) for index in range(3)])))
    assert GenerationConfig.from_pretrained(folder).max_new_tokens == 28
    assert "lower its min_count" in caplog.text


def test_emotions_match_in_any_case(quick_recipe, captioned, caplog, read_log, tmp_path):
    data = {"path": captioned(["a dog"] * 6, ["Happy", "", "", "bored", "", ""]), "validation_size": 0}
    with pytest.raises(ValueError, match=r"No training caption has one of.*'bored'"):
        train(quick_recipe(data=data, config={"emotions": ["glad", "sad"], "grid_class_token": True}))
    with caplog.at_level(logging.INFO, "transformers_grit"):
        train(quick_recipe(data=data, config={"emotions": ["Happy", "Sad"], "grid_class_token": True}))
    assert "1 of 6 training captions" in caplog.text
    assert "the emotion Sad" in caplog.text
    assert read_log(tmp_path / "run", "train")[0]["emotion"] > 0


def test_a_stream_beside_another_source_gives_each_image_once_an_epoch(make_recipe, captioned, colour_data):
    others = [f"other {index}" for index in range(5)]
    sources = [{"path": colour_data[0], "streaming": True}, captioned(others)]
    corpus = CaptionCorpus.load(make_recipe(data=sources))
    shares = TrainingBatches(corpus.train, list, batch_size=100, seed=0).starting_at(Position())
    first, second = ([row["image"]["path"] for row in next(shares).batches[0]] for _ in range(2))
    assert len(first) == len(set(first)) == 26
    assert first != second
    assert sorted(first) == sorted(second)


def test_a_stream_is_sampled_once_and_validated_on_its_start(make_recipe, colour_data, monkeypatch):
    training, validation = ({"path": path, "streaming": True} for path in colour_data)
    corpus = CaptionCorpus.load(make_recipe(data=training, validation_data=validation, max_validation_images=3))
    assert [row["image"]["path"][-5:] for row in corpus.validation] == ["0.png", "1.png", "2.png"]
    opened = []
    monkeypatch.setattr(checking, "_decode", lambda photo, _: opened.append(photo))
    corpus.digest()
    assert len(list(corpus.references())) == len(opened) == 21


def test_a_given_half_precision_model_trains_in_full(quick_recipe, make_model, tiny_processor):
    model = make_model().half()
    with pytest.raises(ValueError, match="can't change a model that is given"):
        train(quick_recipe(config={"dropout": 0}), model, tiny_processor)
    train(quick_recipe(), model, tiny_processor)
    assert model.dtype == torch.float32


def test_a_caption_without_a_word_is_not_learned(quick_recipe, captioned, read_log, tmp_path):
    train(quick_recipe(data={"path": captioned(["?!", "..."]), "validation_size": 0}))
    assert read_log(tmp_path / "run", "train")[0]["loss"] == 0


def test_a_grid_only_captioner_gains_a_narrower_detectors_regions(make_model, make_detector, tiny_processor, tmp_path):
    captioner, detector = make_model(fusion="grid_only", hidden_size=64), make_detector(num_queries=4)
    for name, model in {"grid": captioner, "detector": detector}.items():
        model.save_pretrained(tmp_path / name)
        tiny_processor.save_pretrained(tmp_path / name)
    options = ModelOptions(pretrained=tmp_path / "grid", detector=tmp_path / "detector", config={"fusion": "parallel"})
    model, _ = initial_captioner(options)
    torch.testing.assert_close(model.extractor.state_dict(), detector.extractor.state_dict(), rtol=0, atol=0)
    kept = {name: weight for name, weight in captioner.state_dict().items() if not name.startswith("extractor.")}
    torch.testing.assert_close({name: model.state_dict()[name] for name in kept}, kept, rtol=0, atol=0)
    assert model.eval().get_visual_features(torch.zeros(1, 3, 96, 128)).regions.shape == (1, 4, 64)
    with pytest.raises(ValueError, match="needs a fusion with regions"):
        initial_captioner(options.model_copy(update={"config": {}}))
