"""A file of rows that was cut anywhere goes on to the same file."""

import csv
import json
import os

import pytest
from transformers_grit.library.formats import Csv, JsonLines

from transformers_grit.library.finding import Item
from transformers_grit.library.outputs import RowFile
from transformers_grit.library.worklist import Worklist

NAMES = ["a.jpg", '=b "c".jpg', "two\nlines}.png", "写真\u2028.jpg", os.fsdecode(b"\xff.jpg"), "https://x/y?a={b}"]
FORMATS = [JsonLines(["caption", "score"]), Csv(1, [])]


def finish(path, records, settings=None):
    worklist = Worklist()
    worklist.add(map(Item, NAMES), by_name=False)
    with RowFile(path, records, settings or {}, overwrite=False) as output:
        output.resume(worklist)
        for item in worklist:
            output.write({"image": item.name, "caption": "+a dog", "score": -1.25})
    return path.read_bytes()


@pytest.mark.parametrize("records", FORMATS)
def test_a_cut_at_any_byte(records, tmp_path):
    path = tmp_path / "rows"
    whole = finish(path, records)
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        assert finish(path, records) == whole, length
    path.write_bytes(whole[:90] + bytes(50))  # as after a power cut
    assert finish(path, records) == whole


def test_no_cell_is_a_formula_and_names_stay_paths(tmp_path):
    finish(tmp_path / "rows", FORMATS[1])
    with (tmp_path / "rows").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows[1] == {"image": './=b "c".jpg', "caption": "'+a dog", "score": "-1.25"}
    assert rows[2]["image"] == NAMES[2]


def test_json_keeps_every_name(tmp_path):
    assert [json.loads(line)["image"] for line in finish(tmp_path / "rows", FORMATS[0]).splitlines()] == NAMES


@pytest.mark.parametrize("records", FORMATS)
@pytest.mark.parametrize("content", ["notes", '{"image": "a.jpg", "caption": "mine"}', "image,caption\r\na.jpg,mine"])
def test_a_users_own_file_is_refused_and_left(records, content, tmp_path):
    finish(tmp_path / "rows", records)
    (tmp_path / "rows").write_bytes(content.encode())
    with pytest.raises(FileExistsError, match="--overwrite"):
        finish(tmp_path / "rows", records)
    assert (tmp_path / "rows").read_bytes() == content.encode()


@pytest.mark.parametrize("records", FORMATS)
def test_damage_in_the_middle_costs_no_later_rows(records, tmp_path):
    (tmp_path / "rows").write_bytes(damaged := finish(tmp_path / "rows", records).replace(b'a.jpg"', b"a.jpg"))
    with pytest.raises(FileExistsError, match="after 0 of them"):
        finish(tmp_path / "rows", records)
    assert (tmp_path / "rows").read_bytes() == damaged


def test_other_settings_are_refused(tmp_path):
    finish(tmp_path / "rows", FORMATS[0], {"--prefix": None})
    with pytest.raises(FileExistsError, match="another --prefix"):
        finish(tmp_path / "rows", FORMATS[0], {"--prefix": "a"})


def test_a_file_from_before_settings_were_kept_goes_on(tmp_path):
    first = b'{"image": "a.jpg", "caption": "a cat", "score": -2.0}\n'
    (tmp_path / "rows").write_bytes(first)
    content = finish(tmp_path / "rows", FORMATS[0])
    assert content.startswith(first)
    assert len(content.splitlines()) == len(NAMES)


def test_two_runs_cannot_write_one_file(tmp_path):
    with RowFile(tmp_path / "rows", FORMATS[0], {}, overwrite=False), pytest.raises(OSError, match="Another run"):
        finish(tmp_path / "rows", FORMATS[0])


def test_a_setting_that_an_older_file_lacks_was_off(tmp_path):
    whole = finish(tmp_path / "rows", FORMATS[0], {"--prefix": None})
    assert finish(tmp_path / "rows", FORMATS[0], {"--prefix": None, "--sentence": False, "--mention": []}) == whole
    with pytest.raises(FileExistsError, match="another --sentence"):
        finish(tmp_path / "rows", FORMATS[0], {"--prefix": None, "--sentence": True})
