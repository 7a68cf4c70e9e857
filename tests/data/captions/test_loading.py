import multiprocessing
import os
import pickle
import tracemalloc

import pytest
from datasets import Dataset, IterableDatasetDict

from transformers_grit.data import CaptionSource, check_dataset, load_captions, load_split


def table(numbers, captions=2):
    return "image,caption\n" + "".join(f"{n}.jpg,photo {n} text {c}\n" for c in range(captions) for n in numbers)


def ids(dataset):
    return list(dataset["image_id"])


@pytest.mark.parametrize(("size", "expected"), [(None, 5), (0.2, 20), (7, 7), (0.001, 1)])
def test_validation_is_held_out_by_image(write, size, expected):
    splits = load_captions(write("c.csv", table(range(100))), validation_size=size)
    assert len(splits["validation"]) == expected
    assert sorted(ids(splits["train"]) + ids(splits["validation"])) == sorted(f"{n}.jpg" for n in range(100))
    assert {len(captions) for split in splits.values() for captions in split["captions"]} == {2}


def test_validation_does_not_depend_on_row_order_or_folder(write):
    forward = load_captions(write("a/c.csv", table(range(100))))["validation"]
    backward = load_captions(write("b/c.csv", table(range(99, -1, -1))))["validation"]
    assert ids(forward) == ids(backward)[::-1]


def test_no_validation_when_declined_or_impossible(write):
    assert list(load_captions(write("c.csv", table(range(9))), validation_size=0)) == ["train"]
    assert list(load_captions(write("c.csv", table([1])))) == ["train"]
    with pytest.raises(ValueError, match="none of the 3 images"):
        load_captions(write("c.csv", table(range(3))), validation_size=3)


def test_a_file_for_evaluation_is_never_carved(write):
    assert len(load_split(write("c.csv", table(range(40))), "val")) == 40
    assert len(load_split(write("train.csv", table(range(40))), "train")) == 40
    with pytest.raises(ValueError, match=r"no split 'val'\. It has: train\."):
        load_split(write("train.csv", table(range(40))), "val")


def test_evaluation_gets_the_images_that_training_held_out(write, tmp_path):
    file = write("train.csv", table(range(40)))
    write("test.csv", table(range(40, 45)))
    for source in (CaptionSource(path=tmp_path), CaptionSource(path=file, validation_size=3)):
        for name, split in load_captions(source).items():
            assert ids(load_split(source, name)) == ids(split)
    with pytest.raises(ValueError, match="It has: train, validation, test"):
        load_split(tmp_path, "tset")


def test_validation_size_makes_a_lone_split_training_data(write):
    assert load_captions(write("val.csv", table(range(9))), validation_size=2).num_rows == {
        "train": 7,
        "validation": 2,
    }


def test_a_validation_size_that_cannot_be_used_is_pointed_out(write, tmp_path, caplog):
    write("train.csv", table(range(9)))
    write("val.csv", table(range(9, 12)))
    assert load_captions(tmp_path, validation_size=2).num_rows == {"train": 9, "validation": 3}
    assert "`validation_size` is not used" in caplog.text


def test_split_column(write):
    rows = ["a.jpg,a,Train", "b.jpg,b,VAL", "c.jpg,c,", "d.jpg,d,spare"]
    file = write("train_and_more.csv", "\n".join(["image,caption,split", *rows]), ["a.jpg"])
    splits = load_captions(file)
    assert {name: ids(split) for name, split in splits.items()} == {"train": ["a.jpg"], "validation": ["b.jpg"]}
    assert check_dataset(splits["train"])[1].problems == {"images in no split": ["c.jpg", "d.jpg (split 'spare')"]}
    assert ids(load_split(file, "spare")) == ["d.jpg"]


def test_a_validation_or_test_photo_is_left_out_of_training(write):
    rows = "a.jpg,a,train\na.jpg,b,test\nb.jpg,c,train\nc.jpg,d,val\nc.jpg,e,train\n"
    file = write("c.csv", f"image,caption,split\n{rows}", ["b.jpg"])
    splits = load_captions(file)
    assert [ids(split) for split in splits.values()] == [["b.jpg"], ["c.jpg"], ["a.jpg"]]
    assert ids(load_split(file, "train")) == ["b.jpg"]
    assert list(check_dataset(splits["train"])[1].counts.values()) == [2]


@pytest.mark.parametrize(("written", "expected"), [(["7", "12.0"], [7, 12]), (["7", "007"], ["7", "007"])])
def test_ids_are_integers_only_if_nothing_is_lost(write, written, expected):
    file = write("c.csv", "image_id,image,caption\n" + "".join(f"{i},{i}.jpg,text\n" for i in written))
    assert ids(load_split(file, "train")) == expected


@pytest.mark.parametrize(
    "path", ["captions.csv", "./photos", "data/coco", "a/b/c", "me/set.json", "/no/where", r"C:\x"]
)
def test_a_wrong_path_is_not_looked_up_on_the_hub(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="There is no file or folder"):
        load_captions(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"caption_colum": "x"}, "caption_colum"),
        ({"validation_size": 1.5}, "share below 1"),
        ({"validation_size": -1}, "share below 1"),
        ({"encoding": "ansii"}, "not an encoding"),
        ({"layout": "coco"}, "has the layout table"),
        ({"images": "/no/where"}, "no folder of photos"),
        ({"revision": "main"}, "for the Hub"),
    ],
)
def test_wrong_options(write, options, message):
    with pytest.raises((ValueError, OSError), match=message):
        load_captions(write("c.csv", table([1])), **options)


def test_photos_in_another_folder(write, tmp_path, shows):
    file = write("lists/c.csv", table([1]), ["elsewhere/1.jpg", "lists/1.jpg"])
    assert shows(load_split(file, "train", images=tmp_path / "elsewhere")[0]["image"], "elsewhere/1.jpg")


def test_an_edit_is_seen_even_with_the_same_size_and_time(write):
    file = write("c.csv", "image,caption\na.jpg,a dog\n")
    before, stat = load_split(file, "train"), file.stat()
    file.write_text("image,caption\na.jpg,a cat\n")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load_split(file, "train")["captions"] == [["a cat"]]
    assert before["captions"] == [["a dog"]]


def test_only_the_cache_is_written_and_only_once(write, tmp_path, datasets_cache):
    file = write("c.csv", table(range(3)), ["0.jpg"])
    before = sorted(tmp_path.rglob("*"))
    for _ in range(2):
        check_dataset(load_split(file, "train"))
    assert sorted(tmp_path.rglob("*")) == before
    assert [path.suffix for path in (datasets_cache / "transformers_grit").iterdir()] == [".arrow"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_damaged_cache_is_rebuilt(write, tmp_path, datasets_cache, suffix):
    write("c.csv", "image,caption\na.jpg,a dog\n")
    Dataset.from_dict({"image": ["a.jpg"], "caption": ["a dog"]}).to_parquet(tmp_path / "c.parquet")
    load_split(tmp_path / f"c.{suffix}", "train")
    for file in datasets_cache.rglob("*.arrow"):
        file.write_bytes(b"\xff" * file.stat().st_size)
    assert load_split(tmp_path / f"c.{suffix}", "train")["captions"] == [["a dog"]]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_processes_may_load_at_once(write):
    file = write("c.csv", table(range(500)))
    with multiprocessing.get_context("fork").Pool(4) as pool:
        results = pool.map(load_captions, [file] * 8, chunksize=1)
    assert {tuple(ids(splits["train"])) for splits in results} == {tuple(ids(load_captions(file)["train"]))}


def test_python_memory_is_flat_and_rows_are_mapped(write, monkeypatch):
    monkeypatch.setattr("transformers_grit.data.captions.joining._BATCH", 100)  # so that small files fill many batches
    peaks = []
    for images in (300, 3000):
        file = write("c.csv", table(range(images), captions=1))
        tracemalloc.start()
        rows = load_split(file, "train")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    assert len(pickle.dumps(rows)) < 10_000


def test_local_files_can_be_streamed(write):
    file = write("c.csv", table(range(20)), [f"{n}.jpg" for n in range(20)])
    streams = load_captions(file, streaming=True)
    assert isinstance(streams, IterableDatasetDict)
    for name, split in load_captions(file).items():
        assert [row["image_id"] for row in streams[name]] == ids(split)


@pytest.mark.parametrize("streaming", [False, True])
def test_max_train_images_cuts_the_training_split_alone(colour_data, streaming):
    splits = load_captions(colour_data[0], validation_size=6, max_train_images=4, streaming=streaming)
    assert {name: len(list(split)) for name, split in splits.items()} == {"train": 4, "validation": 6}
