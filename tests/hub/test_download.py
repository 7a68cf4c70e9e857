"""`grit download`, with the real gdown against a Drive on loopback. tests/parity runs it at full size."""

import errno
import hashlib
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from drive_server import QUOTA, SIGN_IN, guarded, serving_drive
from huggingface_hub import ModelCard
from safetensors import SafetensorError

from transformers_grit import GritForCaptioning
from transformers_grit.bundled.models import BundledModel
from transformers_grit.hub import convert, download, fetching, releases
from transformers_grit.hub.loading import load_captioner
from transformers_grit.hub.releases import RELEASES

COCO = RELEASES["grit-coco"]
CHUNK = 512 * 1024  # gdown writes whole chunks


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Files of four chunks, in which each release has a number of its own."""
    folder = tmp_path_factory.mktemp("drive")
    for number, (name, release) in enumerate(RELEASES.items()):
        key = "det_module.level_embed" if release.is_detector else "weight"
        torch.save({"model": {key: torch.arange(CHUNK) + float(number)}}, folder / name)
    return {release.drive_id: folder / name for name, release in RELEASES.items()}


@pytest.fixture
def drive(checkpoints, tmp_path, monkeypatch, make_model, make_detector):
    """The server, in an empty folder. Tiny models stand in for the converted ones; `read` has what was converted."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with serving_drive(tmp_path / "cache", ["cat", "dog"]) as server:
        server.files, server.read = dict(checkpoints), []
        server.cached = lambda: list((tmp_path / "cache").rglob("*.pth*"))
        stand_ins = {"convert_weights": lambda: make_model(vocab_size=6), "convert_detector_weights": make_detector}
        for name, make in stand_ins.items():
            monkeypatch.setattr(
                convert, name, lambda weights, *_, make=make: server.read.extend(weights.values()) or make()
            )
        yield server


def written():
    return sorted(path.name for path in Path().iterdir())


def failure(run, cause):
    [line] = run.error.splitlines()
    assert cause in line
    assert f"{COCO.url} and {releases.VOCABULARY_URL}" in line
    assert "`grit convert CHECKPOINT --vocab vocab.json --output grit-coco`" in line
    assert (run.out, written()) == ("", [])


@pytest.mark.parametrize(("number", "name"), list(enumerate(RELEASES)))
def test_each_release_is_fetched_once_and_credited(drive, grit, number, name):
    run = grit("download", name)
    assert (run.error, run.out, written(), drive.cached()) == (0, f"{name}\n", [name], [])
    assert drive.read[0].equal(torch.arange(CHUNK) + float(number))
    assert ((releases.VOCABULARY_URL, 0) in drive.requests) != RELEASES[name].is_detector
    assert ("--label-map" in run.err) == RELEASES[name].is_detector
    assert "100%" in run.err
    for text in (run.err, ModelCard.load(Path(name, "README.md")).text):
        assert "Nguyen, Suganuma and Okatani" in text
        assert "state no licence" in text

    drive.requests.clear()
    before = {path: path.stat().st_mtime_ns for path in Path(name).iterdir()}
    again = grit("download", name)
    assert (again.error, again.out, again.err, drive.requests) == (0, run.out, f"{name} holds {name} already.\n", [])
    assert {path: path.stat().st_mtime_ns for path in Path(name).iterdir()} == before


def test_the_pinned_vocabulary_is_the_authors(real_data):
    digest = hashlib.sha256((real_data / "formats/grit-vocab.json").read_bytes()).hexdigest()
    assert digest == releases.VOCABULARY_SHA256


def test_a_broken_download_goes_on_where_it_stopped(drive, grit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fetching, "RETRIES", 0)
        drive.cuts = [CHUNK]
        failure(grit("download", "grit-coco"), "broke off")
    drive.cuts = [CHUNK, 3 * CHUNK]  # the first is the answer that gdown hangs up on
    assert not grit("download", "grit-coco").error
    assert [start for _, start in drive.requests if start] == [CHUNK, 3 * CHUNK]
    assert drive.read[0].equal(torch.arange(CHUNK).float())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"page": QUOTA}, "quota for this file is used up"),
        ({"page": SIGN_IN}, "a web page in place of the file"),
        ({"files": {}}, "no longer be shared"),
        ({"is_down": True}, "GitHub can't be reached"),
        ({"vocabulary": SIGN_IN.encode()}, "SHA-256 differs"),
        ({"cuts": [CHUNK], "honours_ranges": False}, "would not resume"),
    ],
)
def test_a_failure_is_one_line_and_the_next_run_succeeds(drive, grit, fault, cause):
    sound = {name: getattr(drive, name) for name in fault}
    vars(drive).update(fault)
    failure(grit("download", "grit-coco"), cause)
    vars(drive).update(sound)
    assert not grit("download", "grit-coco").error


def test_a_detector_without_a_network_gets_its_own_command(drive, grit):
    drive.is_down = True
    [line] = grit("download", "grit-detector", "--output", "my model").error.splitlines()
    assert "Google Drive can't be reached" in line
    assert line.endswith(" in a browser, then run `grit convert CHECKPOINT --output 'my model'`.")


def test_a_web_page_sent_as_the_file_is_not_kept(drive, grit, tmp_path):
    (tmp_path / "page").write_text(SIGN_IN)
    drive.files[COCO.drive_id] = tmp_path / "page"
    failure(grit("download", "grit-coco"), "a web page in place of the file")
    assert drive.cached() == []


def test_a_file_that_does_not_convert_is_kept(drive, grit, tmp_path):
    torch.save([1], tmp_path / "other.pth")
    drive.files[COCO.drive_id] = tmp_path / "other.pth"
    error = grit("download", "grit-coco").error
    [kept] = drive.cached()
    assert "not a GRIT checkpoint" in error
    assert f"kept as {kept}" in error
    assert written() == []


def test_room_is_checked_before_the_download_and_once_its_size_is_known(drive, grit, monkeypatch):
    monkeypatch.setattr(releases.Release, "folder_bytes", 1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    failure(grit("download", "grit-coco"), "has 1 MB free, and 2 MB are needed")
    assert drive.requests == []
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2_000_000))
    failure(grit("download", "grit-coco"), "has 2 MB free, and 3 MB are needed")
    assert [path.stat().st_size for path in drive.cached()] == [CHUNK]


@pytest.mark.parametrize("step", ["locking", "fetching", "saving"])
def test_a_disk_that_fills_up_is_one_line(drive, grit, monkeypatch, step):
    def fill_up(*_, **__):
        if step != "saving":
            raise OSError(errno.ENOSPC, "No space left on device")
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    with monkeypatch.context() as patch:
        if step == "locking":
            patch.setattr(download, "FileLock", fill_up)
        elif step == "fetching":
            patch.setattr(sys.modules["gdown.download"], "open", fill_up, raising=False)
        else:
            patch.setattr(GritForCaptioning, "save_pretrained", fill_up)
        failure(grit("download", "grit-coco"), "No space left on device. Free some space")
    drive.is_down = step == "saving"  # what has arrived is not fetched again
    assert not grit("download", "grit-coco").error


def test_no_folder_is_overwritten_or_mistaken_for_the_model(drive, grit):
    Path("labels.json").write_text(json.dumps({"cat": 1}))
    Path("other.json").write_text(json.dumps({"dog": 1}))
    detector = ("download", "grit-detector", "--output", "models/mine")
    assert not grit(*detector, "--label-map", "labels.json").error
    drive.requests.clear()
    assert not grit(*detector, "--label-map", "labels.json").error
    assert not grit(*detector).error
    assert "without these names" in grit(*detector, "--label-map", "other.json").error
    assert "holds grit-detector, not grit-coco" in grit("download", "grit-coco", "--output", "models/mine").error
    assert "not an empty folder" in grit("download", "grit-coco", "--output", "models").error
    Path("models/mine/model.safetensors").unlink()
    assert "has lost model.safetensors" in grit(*detector).error
    assert drive.requests == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grit-cocoa"], "Choose from grit-coco, grit-coco-vg, grit-detector, grit-detector-vg, grit-"),
        (["grit-coco", "--label-map", "labels.json"], "is a captioner"),
        (["grit-detector", "--label-map", "absent.json"], "absent.json"),
    ],
)
def test_wrong_arguments_are_refused_before_any_download(drive, grit, arguments, message):
    assert message in grit("download", *arguments).error
    assert (drive.requests, written()) == ([], [])


def test_our_own_model_is_copied_from_its_folder(drive, grit, tiny_folder, monkeypatch):
    monkeypatch.setattr(BundledModel, "folder", lambda _: tiny_folder)
    run = grit("download", "grit-mini")
    assert (run.out, drive.requests) == ("grit-mini\n", [])
    assert "non-commercial" in run.err
    assert load_captioner("grit-mini")[0].name_or_path == "grit-mini"
    assert "already" in grit("download", "grit-mini").err


@pytest.mark.parametrize("command", ["caption", "detect", "evaluate", "train", "push"])
def test_a_command_that_misses_a_release_says_to_download_it(drive, grit, colour_data, command):
    photos, recipe = colour_data[1], Path(__file__).parents[2] / "examples/recipes/finetune.yaml"
    arguments = {
        "caption": [photos, "--model", "grit-coco"],
        "detect": [photos, "--model", "grit-coco"],
        "evaluate": ["--data", photos, "--model", "grit-coco"],
        "train": [recipe, "--data", photos, "--model", "grit-coco", "--output-dir", "run"],
        "push": ["grit-coco", "someone/model"],
    }
    assert "Run `grit download grit-coco`" in grit(command, *arguments[command]).error


@pytest.mark.parametrize("url", [COCO.url, releases.VOCABULARY_URL])
def test_the_suite_is_kept_from_the_real_hosts(url):
    sent = []
    with pytest.raises(pytest.fail.Exception, match="outside serving_drive"):
        guarded(lambda adapter, request: sent.append(request))(None, SimpleNamespace(url=url))
    assert sent == []
