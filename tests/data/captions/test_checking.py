import io

import numpy as np
import PIL.Image
import pytest
from datasets import Dataset, Image

from transformers_grit.data import check_dataset, load_captions, load_split


@pytest.fixture
def damaged(write):
    noise = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), dtype=np.uint8))
    for name, kind in (("cut.jpg", "JPEG"), ("cut.png", "PNG")):
        file = io.BytesIO()
        noise.save(file, kind)
        write(name, file.getvalue()[:-300])
    write("page.jpg", "<html>Not found</html>")
    rows = ["good.jpg,a dog", "good.jpg, ", "gone.jpg,a", "cut.jpg,b", "cut.png,c", "page.jpg,d", "mute.jpg,", ",lost"]
    return write("c.csv", "\n".join(["image,caption", *rows]), ["good.jpg", "mute.jpg"])


def test_problems_are_counted_and_named(damaged, tmp_path):
    rows, report = check_dataset(load_split(damaged, "train"))
    assert [(row["image_id"], row["captions"], row["image"].size) for row in rows] == [("good.jpg", ["a dog"], (8, 6))]
    broken = report.problems.pop("broken photos")
    assert [name.split()[0] for name in broken] == [str(tmp_path / n) for n in ("cut.jpg", "cut.png", "page.jpg")]
    assert report.problems == {
        "empty captions": [f"{damaged}, line 3", f"{damaged}, line 8"],
        "captions without a photo": [f"{damaged}, line 9"],
        "missing photos": [str(tmp_path / "gone.jpg")],
        "photos without a caption": [str(tmp_path / "mute.jpg")],
    }
    assert f"missing photos (1): {tmp_path / 'gone.jpg'}" in str(report)
    assert not check_dataset(rows)[1]


def test_captions_can_be_optional(damaged):
    assert check_dataset(load_split(damaged, "test"), require_captions=False)[0]["image_id"] == [
        "good.jpg",
        "mute.jpg",
    ]


def test_what_reading_left_out_is_counted_once(write):
    file = write("c.csv", "image,caption\na.jpg,a\nb.jpg,b\nb.jpg,\n", ["a.jpg", "b.jpg"])
    assert [bool(check_dataset(split)[1]) for split in load_captions(file).values()] == [True, False]


def test_a_stream_skips_and_logs(damaged, caplog):
    stream, _ = check_dataset(load_split(damaged, "train", streaming=True))
    caplog.clear()
    assert [(row["image_id"], row["image"].size) for row in stream] == [("good.jpg", (8, 6))]
    assert all(name in caplog.text for name in ("gone.jpg", "cut.jpg", "cut.png", "page.jpg", "mute.jpg"))


@pytest.mark.parametrize("streaming", [False, True])
def test_emotions_stay_level_with_captions(photo_bytes, shows, streaming):
    columns = {"image_id": [1], "image": [photo_bytes("a")], "captions": [[" ", "b"]], "emotions": [["awe", "fear"]]}
    dataset = Dataset.from_dict(columns).cast_column("image", Image())
    (row,) = check_dataset(dataset.to_iterable_dataset() if streaming else dataset)[0]
    assert (row["captions"], row["emotions"]) == (["b"], ["fear"])
    assert shows(row["image"], "a")


def test_a_stream_that_is_already_decoded(write):
    stream = load_split(write("c.csv", "image,caption\na.jpg,a\n", ["a.jpg"]), "train", streaming=True)
    (row,) = check_dataset(stream.filter(lambda row: row["image"].width > 1))[0]
    assert row["image"].size == (8, 6)


def test_nothing_usable_is_an_error_with_a_short_summary(write):
    file = write("c.csv", "image,caption\n" + "".join(f"{n}.jpg,text\n" for n in range(50)))
    with pytest.raises(ValueError, match=r"missing photos \(50\): .* and 47 more\n.*set `images`"):
        check_dataset(load_split(file, "train"))


def test_a_photo_that_only_our_reader_takes_stays_only_if_datasets_will_not_decode_it(tmp_path):
    for name, options in {"good.png": {}, "odd.png": {"exif": b"Exif\0\0rubbish"}}.items():
        PIL.Image.new("RGB", (4, 4)).save(tmp_path / name, **options)
    (tmp_path / "captions.csv").write_text("image,caption\ngood.png,a dog\nodd.png,a cat\n")
    rows = load_split(tmp_path / "captions.csv", "test")
    assert [row["image"].size for row in check_dataset(rows)[0]] == [(4, 4)]
    assert len(check_dataset(rows.cast_column("image", Image(decode=False)))[0]) == 2
