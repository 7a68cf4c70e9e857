"""Parquet, saved data sets, and Hub data sets in a local folder, streamed or not."""

import os
import pickle

import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Image
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader

from transformers_grit.data import EMOTIONS, check_dataset, load_captions, load_split

both_ways = pytest.mark.parametrize("streaming", [False, True])


@pytest.fixture
def table(photo_bytes):
    def make(names, **columns):
        photos = [{"bytes": photo_bytes(name), "path": "image.png"} for name in names]
        return Dataset.from_dict({"jpg": photos, **columns}).cast_column("jpg", Image())

    return make


@pytest.fixture
def repository(tmp_path):
    def save(**splits):
        for split, shards in splits.items():
            for index, shard in enumerate(shards):
                shard.to_parquet(tmp_path / "data" / f"{split}-{index:05}-of-{len(shards):05}.parquet")
        return tmp_path

    return save


def test_scattered_rows_of_one_photo_are_joined(table, tmp_path, shows):
    table("abab", id=[1, 2, 3, 4], text=["a 1", "b 1", "a 2", "b 2"]).to_parquet(tmp_path / "c.parquet")
    file = (tmp_path / "c.parquet").rename(tmp_path / "c [1].parquet")
    rows = pickle.loads(pickle.dumps(load_split(file, "train")))
    assert rows.column_names == ["image_id", "image", "captions"]
    assert rows["captions"] == [["a 1", "a 2"], ["b 1", "b 2"]]
    assert shows(rows[1]["image"], "b")
    assert not check_dataset(rows)[1]


def test_parquet_with_raw_bytes_or_file_names(write, photo_bytes, tmp_path, shows):
    write("a.jpg")
    for value in (photo_bytes("a.jpg"), "a.jpg"):
        Dataset.from_dict({"photo": [value], "caption": ["a dog"]}).to_parquet(tmp_path / "c.parquet")
        assert shows(load_split(tmp_path, "train")[0]["image"], "a.jpg")


@pytest.mark.parametrize("layout", [None, "hub"])
def test_edited_parquet_is_not_stale(table, repository, layout):
    folder = repository(train=[table("a", caption=["a dog"])])
    (file,) = folder.rglob("*.parquet")
    stat = file.stat()
    assert load_split(folder, "train", layout=layout)["captions"] == [["a dog"]]
    repository(train=[table("a", caption=["a cat"])])
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load_split(folder, "train", layout=layout)["captions"] == [["a cat"]]


def test_saved_data_set_is_not_written_to(table, tmp_path, shows):
    splits = {"train": table("aab", caption=["1", "2", "3"]), "restval": table("c", caption=["4"])}
    DatasetDict(splits).save_to_disk(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    splits = load_captions(tmp_path, validation_size=1)
    rows = {row["captions"][0]: row for split in splits.values() for row in check_dataset(split)[0].shuffle(seed=0)}
    assert all(shows(rows[caption]["image"], name) for caption, name in zip("134", "abc", strict=True))
    assert sorted(tmp_path.rglob("*")) == before


@both_ways
def test_one_row_an_image(table, repository, shows, streaming):
    folder = repository(
        train=[table("ab", id=[5, 6], sentences=[["a 1", "a 2"], ["b 1"]])],
        val=[table("c", id=[5], sentences=[["c 1"]])],
    )
    splits = load_captions(folder, layout="hub", streaming=streaming)
    assert [(row["image_id"], row["captions"]) for row in splits["train"]] == [(5, ["a 1", "a 2"]), (6, ["b 1"])]
    assert shows(next(iter(splits["validation"]))["image"], "c")


@both_ways
def test_split_column_and_class_labels(table, repository, streaming):
    rows = table("abc", caption=["a", "b", "c"], split=["train", "val", "test"], emotion=[1, 6, 0])
    folder = repository(test=[rows.cast_column("emotion", ClassLabel(names=list(EMOTIONS)))])
    splits = load_captions(folder, layout="hub", streaming=streaming)
    found = {name: [(row["captions"], row["emotions"]) for row in split] for name, split in splits.items()}
    assert found == {"train": [(["a"], ["awe"])], "validation": [(["b"], ["fear"])], "test": [(["c"], ["amusement"])]}


@both_ways
def test_file_names_need_their_folder(repository, write, shows, streaming):
    folder = repository(train=[Dataset.from_dict({"filename": ["a.jpg"], "caption": ["a dog"]})])
    with pytest.raises(ValueError, match="Set `images`"):
        load_captions(folder, layout="hub", streaming=streaming)
    photos = write(".photos/a.jpg").parent
    (row,) = load_split(folder, "train", layout="hub", streaming=streaming, images=photos)
    assert shows(row["image"], ".photos/a.jpg")


@pytest.mark.parametrize("shards", [["aab", "bbc", "cd", "e"], ["aa", "aa", "ab", "cde"], ["a", "bb", "bb", "cde"]])
def test_streamed_images_that_straddle_shards_come_once_and_whole(table, repository, shards):
    folder = repository(train=[table(names, caption=list(names)) for names in shards])
    stream = check_dataset(load_split(folder, "train", layout="hub", streaming=True))[0]
    expected = [[name] * "".join(shards).count(name) for name in "abcde"]
    assert stream.num_shards == 4
    assert [row["captions"] for row in pickle.loads(pickle.dumps(stream))] == expected
    nodes = [split_dataset_by_node(stream, rank, 2) for rank in range(2)]
    assert sorted(row["captions"] for node in nodes for row in node) == expected
    workers = DataLoader(stream.remove_columns("image"), batch_size=None, num_workers=2)
    assert sorted(row["captions"] for row in workers) == expected


@pytest.mark.parametrize(("size", "least", "most"), [(None, 2, 2), (5, 5, 5), (0.25, 5, 15)])
def test_a_stream_gets_a_validation_split(table, repository, size, least, most):
    names = [str(number) for number in range(40)]
    folder = repository(train=[table(part, caption=part, image_id=part) for part in (names[:20], names[20:])])
    splits = load_captions(folder, layout="hub", streaming=True, validation_size=size)
    train, validation = ([row["image_id"] for row in split] for split in splits.values())
    assert least <= len(validation) <= most
    assert sorted(train + validation) == list(range(40))
    assert sorted(row["image_id"] for row in check_dataset(splits["validation"])[0]) == sorted(validation)


@pytest.mark.parametrize("size", [1, 0.5])
def test_a_broken_photo_in_a_held_out_stream_is_skipped(photo_bytes, repository, shows, caplog, size):
    photos = [photo_bytes("0"), b"broken", photo_bytes("2"), photo_bytes("3")]
    rows = Dataset.from_dict({"image_id": [0, 1, 2, 3], "image": photos, "text": list("0123")})
    folder = repository(train=[rows.cast_column("image", Image())])
    splits = load_captions(folder, layout="hub", streaming=True, validation_size=size)
    kept = [row for split in splits.values() for row in check_dataset(split)[0].shuffle(seed=0, buffer_size=2)]
    assert sorted(row["image_id"] for row in kept) == [0, 2, 3]
    assert all(shows(row["image"], row["captions"][0]) for row in kept)
    assert "image id 1" in caplog.text


def test_an_id_of_two_photos_is_an_error(photo_bytes, tmp_path):
    columns = {"image_id": [1, 1], "image": [photo_bytes("a"), photo_bytes("b") + b"longer"], "caption": ["a", "b"]}
    Dataset.from_dict(columns).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(ValueError, match="id 1 is given to both the photo in row 1 and the photo in row 2"):
        load_captions(tmp_path)
