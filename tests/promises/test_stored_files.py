"""What users stored with eca5a6f opens whole. `record.py` had that commit write these files and their results."""

import csv
import json
import logging
import tarfile
from pathlib import Path

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import pipeline

from transformers_grit.hub.loading import load_captioner
from transformers_grit.metrics import CiderD
from transformers_grit.training import load_recipe, train

PHOTOS = [f"photos/{index}.png" for index in range(6)]


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("stored.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def logged_warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def nearly(value):
    if isinstance(value, dict):
        return {key: nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [nearly(item) for item in value]
    return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value


def losses(run):
    return [json.loads(line)["loss"] for line in Path(run, "1-cross_entropy/log.jsonl").read_text().splitlines()]


@pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
def test_a_captioner_gives_the_same_captions_without_a_warning(expected, logged_warnings):
    load_captioner("captioner")  # refuses a missing or left-over weight
    caption = pipeline("image-to-text", model="captioner", output_scores=True, device="cpu")
    for options, results in expected["captions"]:
        assert caption(PHOTOS, **options) == nearly(results)
    assert not logged_warnings()


@pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
def test_a_detector_finds_the_same_objects_without_a_warning(expected, logged_warnings):
    objects = pipeline("object-detection", model="detector", device="cpu")(PHOTOS[0], threshold=0)
    assert objects and objects == nearly(expected["objects"])
    assert not logged_warnings()


def test_a_killed_run_goes_on_as_it_would_have(expected):
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        load_captioner(str(train(load_recipe("killed.yaml"))))
    assert len(steps) == 4, "two of its six steps were saved"
    assert losses("killed") == nearly(expected["killed_losses"])


def test_a_feature_cache_is_found_and_not_computed_again(expected):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path("features").rglob("*.safetensors")}

    before = files()
    train(load_recipe("cached.yaml"))
    assert before and files() == before
    assert losses("cached") == nearly(expected["cached_losses"])


def test_cider_frequencies_give_the_same_scores(expected):
    scorer, captions = CiderD.load("frequencies.safetensors"), expected["cider"]["captions"]
    scores = scorer.score(captions[::-1], [scorer.prepare([caption, captions[0]]) for caption in captions])
    assert scores == pytest.approx(expected["cider"]["scores"])


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv"])
def test_a_half_finished_caption_file_is_finished(expected, grit, logged_warnings, name):
    def rows(text):
        lines = text.splitlines()
        parsed = csv.DictReader(lines) if name.endswith(".csv") else map(json.loads, lines)
        return [row | {"score": float(row["score"])} for row in parsed]

    command = ["caption", "photos", "--model", "captioner", "--output", name]
    assert "another --num-beams" in grit(*command, "--num-beams", 2).error
    run = grit(*command)
    assert not run.error and "3 of 6 pictures are done" in run.err
    assert rows(Path(name).read_text()) == nearly(rows(expected[name]))
    assert not logged_warnings()
