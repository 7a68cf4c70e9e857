"""Commands lose nothing, ignore no option in silence, and refuse what is past a limit."""

import io
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from transformers_grit.data import load_captions
from transformers_grit.files import is_full_disk

ROW = '{"image": "a.png", "caption": "mine"}\n'


@pytest.fixture
def caption(pictures, tmp_path, monkeypatch, tiny_folder, grit):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, picture in zip("ab", pictures, strict=False):
        picture.save(f"photos/{name}.png")
    return partial(grit, "caption", "--model", tiny_folder, "--min-new-tokens", 1, "--max-new-tokens", 1)


def names_in(path):
    return [json.loads(line)["image"] for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        (["photos/a.png"], "link.jsonl", "is an input"),
        (["photos"], "photos/a.png", "another kind"),
        (["photos"], "config.json", "another kind"),
        (["--data", "photos/own.jsonl"], "photos/own.jsonl", "is an input"),
        (["--data", "photos"], "photos/own.jsonl", "part of the input"),
    ],
)
def test_overwrite_spares_inputs_and_other_kinds_of_file(caption, inputs, output, message):
    Path("link.jsonl").symlink_to("photos/a.png")
    Path("config.json").write_text("{}")
    Path("photos/own.jsonl").write_text(ROW)
    before = Path(output).read_bytes()
    assert message in caption(*inputs, "--output", output, "--overwrite").error
    assert Path(output).read_bytes() == before


def test_an_output_is_one_file_by_any_link(caption):
    Path("store").mkdir()
    Path("link.jsonl").symlink_to("store/rows.jsonl")
    for output in ("link.jsonl", "link.jsonl", "store/rows.jsonl"):
        assert not caption("photos", "--output", output).error
    assert Path("link.jsonl").is_symlink() and names_in("link.jsonl") == ["photos/a.png", "photos/b.png"]
    assert "another --num-beams" in caption("photos", "--output", "store/rows.jsonl", "--num-beams", 2).error


def test_a_full_disk_is_one_line_and_the_job_goes_on(caption, room_for):
    for name in "cdefgh":
        shutil.copy("photos/a.png", f"photos/{name}.png")
    for room, options in [(400, ["--output", "rows.jsonl"]), (0, ["--format", "txt"])]:
        with room_for(room):
            run = caption("photos", *options)
        assert run.error.startswith("grit: The disk is full") and "grit:" not in run.err
        assert not caption("photos", *options).error
    assert names_in("rows.jsonl") == [f"photos/{name}.png" for name in "abcdefgh"]


def test_a_full_disk_is_known_in_every_librarys_error(room_for, tmp_path, make_model, tiny_processor):
    model = make_model()
    for save in (
        partial(torch.save, model.state_dict()),
        model.save_pretrained,
        tiny_processor.tokenizer.backend_tokenizer.save,
    ):
        with room_for(100 if save != model.save_pretrained else 50_000), pytest.raises(Exception) as caught:
            save(str(tmp_path / str(id(save))))
        assert is_full_disk(caught.value), caught.value
    assert not is_full_disk(FileNotFoundError(2, "No such file"))


def test_a_nas_keeps_its_thumbnails_and_a_suffix_earns_a_warning(caption):
    for folder in ("@eaDir/a.png", "#recycle"):
        Path("photos", folder).mkdir(parents=True)
        shutil.copy("photos/a.png", f"photos/{folder}/thumb.png")
    run = caption("photos", "--output", "rows.parquet")
    assert names_in("rows.parquet") == ["photos/a.png", "photos/b.png"]
    assert "skipped in photos: 2" in run.err and "rows.parquet is written as JSON Lines" in run.err


def test_every_row_reaches_a_console_in_a_code_page(caption, monkeypatch):
    shutil.move("photos/a.png", "photos/a łódź.png")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert not caption("photos").error
    names = [line.split("\t")[0] for line in console.buffer.getvalue().decode("cp1252").splitlines()]
    assert names == ["photos/a \\u0142ód\\u017a.png", "photos/b.png"]


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--max-new-tokens", 10**6, "the limit is 1024"),
        ("--num-beams", 10**6, "the limit is 1000"),
        ("--num-captions", 10**9, "1000"),
        ("--prefix", "dog " * 100_000, "limit of 1024 tokens"),
        ("--timeout", "inf", "86400"),
        ("--max-download-mb", "inf", "1000000"),
    ],
    ids=range(6),
)
def test_a_limit_is_named(caption, option, value, message):
    run = caption("photos/a.png", option, value)
    assert run.error and message in f"{run.error}{run.err}"


def test_too_large_a_search_is_refused_before_a_model_is_loaded(grit):
    run = grit("caption", "--model", "./none", "--num-beams", 1000, "--max-new-tokens", 1024)
    assert "product of beams and tokens is 1024000; the limit is 32768" in run.error


def test_an_option_without_effect_is_named(caption, grit, caplog):
    assert "--overwrite has no effect" in caption("photos/a.png", "--overwrite").err
    Path("scored.jsonl").write_text('{"prediction": "a dog", "references": ["a dog"]}')
    options = ["--device=cpu", "--images=photos", "--subset", "--clip-model=x"]
    run = grit("score", "scored.jsonl", "--metrics", "bleu", *options)
    assert not run.error and all(f"{option.split('=')[0]} has no effect" in run.err for option in options)
    Path("photos/a.txt").write_text("a dog")
    load_captions("photos", caption_column="text")
    assert "`caption_column` has no effect" in caplog.text
