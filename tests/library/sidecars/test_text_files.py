import os
from functools import partial
from pathlib import Path

import pytest

from transformers_grit.library.outputs import RowRefusedError


@pytest.fixture
def caption(write_sidecars):
    Path("a.jpg").touch()
    return partial(write_sidecars, "txt")


def texts():
    return {path.name: path.read_text() for path in Path().iterdir() if path.suffix.lower() in (".txt", ".caption")}


@pytest.mark.parametrize("name", ["a.txt", "a.caption", "a.CAPTION", "A.Txt", "a.jpg.txt", "a.jpg.caption"])
def test_a_photo_with_a_caption_under_any_name_is_done(caption, name):
    Path(name).write_text("Mine")
    assert (caption("a dog"), texts()) == ([], {name: "Mine"})
    caption("a dog", overwrite=True)
    assert texts() == {name: "Mine" if "caption" in name.lower() else "a dog\n"}


def test_a_caption_in_a_twin_folder_counts(caption):
    for path in map(Path, ["images/cats/b.jpg", "images/cats/c.jpg", "captions/cats/b.txt"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("Mine")
    assert caption("a dog", sources=["images"], overwrite=True) == ["images/cats/c.jpg"]


@pytest.mark.parametrize("name", ["a.txt", "a.TXT", "a.jpg.txt"])
@pytest.mark.parametrize("content", [b"", b" \r\n", b"\xef\xbb\xbf", "\n".encode("utf-16")])
def test_a_blank_file_is_filled(caption, name, content):
    Path(name).write_bytes(content)
    caption("a dog")
    assert texts() == {name: "a dog\n"}


@pytest.mark.parametrize("sources", [["."], ["a.png"]])
def test_a_namesake_that_comes_later_gets_its_own_file(caption, sources, caplog):
    caption("a dog")
    written = Path("a.jpg").stat().st_ctime_ns + 1
    os.utime("a.txt", ns=(written, written))
    while (
        not Path("a.png").exists() or Path("a.png").stat().st_ctime_ns < written
    ):  # the file system's clock is coarse
        Path("a.png").touch()
    assert caption("a cat", sources=sources) == ["a.png"]
    assert (caption("a cow"), texts()) == ([], {"a.txt": "a dog\n", "a.png.txt": "a cat\n"})
    assert "a.png has the name of a.jpg" in caplog.text
    caption("a cow", sources=["a.png"], overwrite=True)
    assert texts() == {"a.txt": "a dog\n", "a.png.txt": "a cow\n"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_may_be_either_photos_is_named(caption, overwrite):
    Path("a.png").touch()
    Path("a.txt").write_text("Mine")
    with pytest.raises(RowRefusedError, match=r"a\.txt may be the caption of a\.jpg or a\.png"):
        caption("a dog", overwrite=overwrite)
    assert texts() == {"a.txt": "Mine"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [("café, hot dog", "café, hot dog, dog"), ("\r\ncafé, \r\nmore\r\n", "\r\ncafé, dog\r\nmore\r\n")],
)
def test_append_adds_to_the_line_of_tags_once(caption, encoding, tags, expected):
    Path("a.txt").write_bytes(tags.encode(encoding))
    for text in ("dog", "dog", "with other options"):
        caption(text, append=True)
        assert Path("a.txt").read_bytes() == expected.encode(encoding)
    caption("a cat", append=True, overwrite=True)
    assert Path("a.txt").read_bytes() == expected.replace("é, dog", "é, a cat").replace("g, dog", "g, a cat").encode(
        encoding
    )


def test_append_repeats_no_caption_that_was_corrected_or_written_without_it(caption):
    caption("a dog, running")
    Path("b.jpg").touch()
    caption("a dog, running", append=True)
    assert texts() == {"a.txt": "a dog, running\n", "b.txt": "a dog, running\n"}
    Path("b.txt").write_text("Rex, running")
    assert caption("a dog, running", append=True) == []
