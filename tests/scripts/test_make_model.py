"""The one command, from data to a bundle, on tiny towers."""

import json
import shutil
from pathlib import Path

import drawn_pictures
import pytest
import torch
import wide_data
from make_model import RECIPES, make_model
from PIL import Image
from transformers import pipeline

from transformers_grit.hub.loading import load_captioner
from transformers_grit.training import load_recipe

QUICK = {"max_steps": 2, "warmup_steps": 0, "batch_size": 4}
pytestmark = pytest.mark.filterwarnings("ignore:CIDEr on a single image")


def write_rows(path, photos, captions, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"image": str(photo), "captions": captions, **columns} for photo in photos]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch, box_data, colour_data):
    monkeypatch.chdir(tmp_path)
    coco = shutil.copytree(box_data, tmp_path / "data/coco")
    for split in ("train", "val"):
        boxes = json.loads((coco / f"annotations/instances_{split}.json").read_text())
        for category, name in zip(boxes["categories"], ["square", "dog", "owl"], strict=True):
            category["name"] = name
        (coco / f"annotations/instances_{split}.json").write_text(json.dumps(boxes))
        caption = "a gray square and a dog in the grass"
        captions = [{"id": row["id"], "image_id": row["id"], "caption": caption} for row in boxes["images"]]
        (coco / f"annotations/captions_{split}.json").write_text(json.dumps(boxes | {"annotations": captions}))
    photos, held_out = (sorted(folder.glob("*.png")) for folder in colour_data)
    write_rows(Path("data/flickr8k/captions.jsonl"), photos, ["a big red square on a green square"])
    captions = ["a plum", "a round plum lies on the grass beside a dog and a square"]
    write_rows(Path("data/wide/train.jsonl"), photos[:8], captions, class_name="Plum")
    write_rows(Path("data/wide/more-coco.jsonl"), photos[8:12], captions)
    write_rows(Path("data/wide/validation.jsonl"), held_out, captions)


def test_every_recipe_is_valid():
    recipes = {path.stem: load_recipe(path) for path in RECIPES.glob("*.yaml")}
    assert {"grit-wide", "grit-small", "grit-mini", "detector-mini"} < recipes.keys()


def test_grit_wide(names_folder, monkeypatch):
    shutil.copytree(names_folder, "grit-small")
    monkeypatch.setattr(drawn_pictures, "COUNTS", {drawn_pictures.noise: 2})
    monkeypatch.setattr(wide_data, "ORDINARY_WORDS", range(1, 12))  # the tiny teacher's captions are short
    final = make_model("grit-wide", QUICK)
    model, processor = load_captioner(str(final), "cpu")
    vocabulary = processor.tokenizer.get_vocab()
    assert "grey" in vocabulary and "gray" not in vocabulary
    assert vocabulary["plum"] in model.name_network.token_ids and vocabulary["round"] in model.word_hints.token_ids
    captioner = pipeline("image-to-text", model=model, processor=processor, output_confidence=True)
    assert 0 < captioner(Image.new("RGB", (40, 40), "red"))[0]["confidence"] < 1
    settings = json.loads(Path("runs/grit-wide-bundle/settings.json").read_text())
    assert settings["config"]["styles"] == {"short": vocabulary["<short>"], "long": vocabulary["<long>"]}


def test_grit_small(names_folder):
    tiny = {"model": str(names_folder), "model.names": None, "model.detector": None, "model.config": {}}
    final = make_model("grit-small", QUICK | tiny | {"model.image_size": None})
    folders = ["runs/grit-small-mean", *(f"runs/grit-small-self-critical-{number}/model" for number in (1, 2, 3))]
    mean, *runs = (load_captioner(folder, "cpu")[0].lm_head.weight for folder in folders)
    assert not runs[1].equal(runs[2])
    torch.testing.assert_close(mean, sum(runs) / 3, atol=1e-7, rtol=0)
    assert "license: cc-by-nc-4.0" in (final / "README.md").read_text()

    model, start = (load_captioner(str(folder), "cpu")[0] for folder in (final, "runs/grit-small-mean"))
    words = torch.nn.functional.pad(model.name_network.distinct(torch.tensor([0, 6])), (0, 1), value=1)
    assert (words @ model.word_locator.links.T).argmax(1).tolist() == [0, 1]  # "square" and "dog"
    assert not model.lm_head.weight.equal(start.lm_head.weight)
    assert model.config.confidence_head and not start.config.confidence_head
