"""Validation photos are never trained on."""

import json
import shutil
from pathlib import Path

import pytest
from datasets import Dataset, Features, Image

from transformers_grit.training import DetectionRecipe, captioning, detection, train
from transformers_grit.training.corpus import CaptionCorpus
from transformers_grit.training.held_out import HeldOutPhotos


@pytest.fixture
def validation(tmp_path, colour_data):
    """It has two of the training photos under other names, and another photo under a training photo's name."""
    folder = shutil.copytree(colour_data[1], tmp_path / "validation")
    shutil.copy(colour_data[0] / "10.png", folder / "0.png")
    shutil.copy(colour_data[0] / "11.png", folder / "6.png")
    return folder


def names(dataset):
    return {Path(row["image"]["path"]).stem for row in dataset}


@pytest.fixture
def trained_on(monkeypatch):
    """The photos of every training batch."""
    seen = set()
    for module in (captioning, detection):

        def collate(*arguments, real=module._collate):
            seen.update(row["image"]["path"] for row in arguments[-1] if "seed" in row)
            return real(*arguments)

        monkeypatch.setattr(module, "_collate", collate)
    return seen


@pytest.mark.parametrize("streams", [(False, False), (True, False), (False, True)])
def test_copies_are_left_out_whatever_their_names(make_recipe, colour_data, validation, streams, caplog):
    data, held = ({"path": p, "streaming": s} for p, s in zip((colour_data[0], validation), streams, strict=True))
    corpus = CaptionCorpus.load(
        make_recipe(data=data, validation_data=held, max_validation_images=7 if streams[1] else 3)
    )
    assert names(corpus.train) == names(corpus.sources[0]) == set(map(str, range(21))) - {"10", "11"}
    assert ("Skipped (a validation photo)" if streams[0] else "(train): 2, such as") in caplog.text


def test_a_photo_in_a_table_is_known_by_its_bytes(colour_data):
    def table(photos):
        return Dataset.from_dict({"image": photos}, Features(image=Image(decode=False)))

    paths = [colour_data[0] / f"{index}.png" for index in range(3)]
    held_out = HeldOutPhotos.of([table([str(paths[1]), "gone.png", None])], is_enforced=True)
    contents = [path.read_bytes() for path in paths] + [paths[1].read_bytes()[::-1]]
    kept = held_out.removed_from(table([{"bytes": content, "path": None} for content in contents]), "the table")
    assert [row["image"]["bytes"] for row in kept] == [contents[0], *contents[2:]]


def test_validating_on_all_the_training_photos_is_refused(make_recipe, colour_data):
    with pytest.raises(ValueError, match="none is left to train on"):
        CaptionCorpus.load(make_recipe(validation_data=colour_data[0]))


def test_photos_to_remember_are_no_validation_photos(make_recipe, colour_data, validation, trained_on):
    train(make_recipe(remember=validation, max_steps=1, batch_size=32, freeze="extractor", max_validation_images=2))
    assert {Path(path).name for path in trained_on if Path(path).parent == validation} == {"0.png", "6.png"}


def test_a_run_keeps_the_training_data_that_it_began_with(make_recipe, validation, tmp_path, monkeypatch, caplog):
    old, new = (make_recipe(name, validation_data=validation, max_steps=1, freeze="extractor") for name in "ab")
    with monkeypatch.context() as patch:  # as a release began it
        patch.setattr(HeldOutPhotos, "removed_from", lambda _, dataset, name: dataset)
        train(old)
    run = json.loads((run_file := tmp_path / "a/run.json").read_text())
    del run["leaves_out_validation"]
    run_file.write_text(json.dumps(run))
    for recipe, images in ((old, 21), (new, 19)):
        assert train(recipe) == train(recipe)
        assert len(CaptionCorpus.load(recipe).train) == images
    assert "This run began with validation photos" in caplog.text


def test_a_detector_is_not_trained_on_another_sources_validation_photos(
    box_data, detector_folder, tmp_path, trained_on, caplog
):
    copy = shutil.copytree(box_data, tmp_path / "copy")
    content = json.loads((copy / "annotations/instances_val.json").read_text())
    first = json.loads((box_data / "annotations/instances_train.json").read_text())["images"][0]
    content["images"][0] |= {key: first[key] for key in ("width", "height")}
    (copy / "annotations/instances_val.json").write_text(json.dumps(content))
    shutil.copy(box_data / "images/0.png", copy / "images/100.png")
    data = [{"path": box_data, "validation_size": 0, "repeat": 2}, {"path": copy, "validation_size": 8}]
    options = {"max_steps": 1, "batch_size": 72, "freeze": "extractor", "max_validation_images": 2}
    train(DetectionRecipe(output_dir=tmp_path / "run", data=data, model=detector_folder, **options))
    assert {Path(path).stem for path in trained_on} == set(map(str, range(1, 24)))
    assert "left out of the training data: 1, such as" in caplog.text


def test_a_releases_run_reads_its_data_as_the_release_did(make_recipe, colour_data, tmp_path):
    texts, table = tmp_path / "texts", tmp_path / "table.csv"
    texts.mkdir()
    shutil.copy(colour_data[0] / "0.png", texts)
    (texts / "0.txt").write_text("red\n\nsquare")
    (texts / "0.png.txt").write_text("blue\n\ncircle")
    rows = [(1, "one", "train"), (2, "two", "train"), (2, "two", "test")]
    table.write_text("image,caption,split\n" + "".join(f"{colour_data[0]}/{n}.png,{c},{s}\n" for n, c, s in rows))
    recipe = make_recipe(data=[texts, table])
    assert list(CaptionCorpus.load(recipe).references()) == [["blue circle"], ["one"]]
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text('{"format": 1}')
    assert list(CaptionCorpus.load(recipe).references()) == [["red", "square"], ["one"], ["two"]]
