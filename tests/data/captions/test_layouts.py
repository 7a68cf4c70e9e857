import json
import shutil
import tarfile
import unicodedata

import pytest
from datasets import Dataset, Image, List, Value

from transformers_grit.data import EMOTIONS, check_dataset, load_captions, load_split


def coco(names, captions, **image_fields):
    return {
        "info": {"year": 2017},
        "annotations": [{"id": 900 + n, "image_id": i, "caption": text} for n, (i, text) in enumerate(captions)],
        "images": [{"id": i, "file_name": name, **image_fields} for i, name in names.items()],
    }


@pytest.fixture
def official_coco(write, tmp_path):
    train = coco({7: "1.jpg", 3: "2.jpg"}, [(3, "a cat"), (7, "a dog"), (3, " two  cats\n")])
    write("annotations/captions_train2017.json", train, ["train2017/1.jpg", "train2017/2.jpg"])
    write("annotations/captions_val2017.json", coco({9: "1.jpg"}, [(9, "a bus")]), ["val2017/1.jpg"])
    write("annotations/image_info_test2017.json", coco({5: "1.jpg"}, []), ["test2017/1.jpg"])
    write("annotations/image_info_test-dev2017.json", coco({5: "1.jpg"}, []))
    write("annotations/instances_val2017.json", coco({9: "1.jpg"}, []) | {"annotations": [{"bbox": [0, 0, 1, 1]}]})
    return tmp_path


def test_official_coco_folder(official_coco, captions_by_id, shows):
    splits = load_captions(official_coco)
    assert list(splits) == ["train", "validation", "test"]
    assert splits["train"].features == {
        "image_id": Value("int64"),
        "image": Image(),
        "captions": List(Value("string")),
    }
    assert list(captions_by_id(splits["train"]).items()) == [(7, ["a dog"]), (3, ["a cat", "two cats"])]
    assert captions_by_id(splits["test"]) == {5: []}
    for split, folder in (("train", "train2017"), ("validation", "val2017"), ("test", "test2017")):
        assert shows(splits[split][0]["image"], f"{folder}/1.jpg")


def test_one_coco_file_finds_its_photos_and_stays_whole(official_coco, shows):
    file = official_coco / "annotations/captions_val2017.json"
    assert list(load_captions(file)) == ["validation"]
    assert shows(load_split(file, "val")[0]["image"], "val2017/1.jpg")


def test_coco_boxes_are_not_captions(official_coco):
    with pytest.raises(ValueError, match=r"holds no captions.*bbox"):
        load_captions(official_coco / "annotations/instances_val2017.json")


def test_two_coco_years_are_not_merged(official_coco, write):
    write("annotations/captions_train2014.json", coco({7: "1.jpg"}, [(7, "a dog")]))
    with pytest.raises(ValueError, match=r"captions_train2014\.json.*captions_train2017\.json"):
        load_captions(official_coco)


def test_coco_caption_of_an_unlisted_image_is_reported(write):
    file = write("c.json", coco({1: "a.jpg"}, [("1", "a dog"), (2, "a cat")]), ["a.jpg"])
    rows, report = check_dataset(load_split(file, "train"))
    assert rows["captions"] == [["a dog"]]
    assert report.problems == {"captions without a photo": ["image id 2"]}


def test_coco_id_of_two_photos_is_an_error(write):
    content = coco({1: "a.jpg"}, [(1, "a dog")])
    content["images"].append({"id": 1, "file_name": "b.jpg"})
    with pytest.raises(ValueError, match=r"id 1 is given to both .*a\.jpg and .*b\.jpg"):
        load_captions(write("c.json", content))


@pytest.mark.parametrize("captions", [[], [(0, "a yak")]])
def test_nocaps(write, captions):
    content = coco({0: "a.jpg"}, captions, domain="out-domain")
    if not captions:
        del content["annotations"]
    (row,) = load_split(write("nocaps_val.json", content, ["val/a.jpg"]), "dev")
    assert (row["image_id"], row["domain"], row["captions"]) == (0, "out-domain", [text for _, text in captions])


@pytest.mark.parametrize("folder", ["images/val2014", "images"])
def test_karpathy(write, tmp_path, shows, folder):
    images = [
        {
            "filepath": "val2014",
            "filename": f"COCO_val2014_{100 + n:012}.jpg",
            "imgid": n,
            "cocoid": 100 + n,
            "split": split,
            "sentences": [{"tokens": ["a", "dog"], "raw": "A dog."}, {"tokens": ["a", "pup"]}],
        }
        for n, split in enumerate(["test", "restval", "val", "train"])
    ]
    write("dataset_coco.json", {"images": images, "dataset": "coco"}, [f"{folder}/{i['filename']}" for i in images])
    splits = load_captions(tmp_path, layout="karpathy")
    assert {k: list(v["image_id"]) for k, v in splits.items()} == {
        "train": [101, 103],
        "validation": [102],
        "test": [100],
    }
    assert splits["test"][0]["captions"] == ["A dog.", "a pup"]
    assert shows(splits["test"][0]["image"], f"{folder}/COCO_val2014_000000000100.jpg")


def test_blip(write, tmp_path, captions_by_id):
    first, second = "val2014/COCO_val2014_000000000042.jpg", "val2014/COCO_val2014_000000000073.jpg"
    train = [{"image": first, "caption": text, "image_id": "coco_42"} for text in ("a dog", "a pup")]
    write("annotations/coco_karpathy_train.json", train, [f"images/{first}", f"images/{second}"])
    write("annotations/coco_karpathy_val.json", [{"image": second, "caption": ["a bike", "a cycle"]}])
    write(
        "annotations/coco_karpathy_val_gt.json",
        {"annotations": [{"image_id": 73, "caption": "a bike"}], "images": [{"id": 73}]},
    )
    splits = load_captions(tmp_path)
    assert captions_by_id(splits["train"]) == {42: ["a dog", "a pup"]}
    assert captions_by_id(splits["validation"]) == {73: ["a bike", "a cycle"]}
    assert not check_dataset(splits["train"])[1]


def test_flickr8k(write, tmp_path, captions_by_id):
    tokens = 'a.jpg#0\tA dog .\na.jpg#1\t" Go " , he says\nb.jpg#0\tA cat\nc.jpg#0\tA cow\n'
    tokens += "d.jpg.1#0\tLost\nd.jpg.1#1\tGone\n"
    write("Flickr8k_text/Flickr8k.token.txt", tokens, [f"Flicker8k_Dataset/{name}.jpg" for name in "abc"])
    write("Flickr8k_text/Flickr8k.lemma.token.txt", tokens)
    for split, name in (("train", "a"), ("dev", "b"), ("test", "c")):
        write(f"Flickr8k_text/Flickr_8k.{split}Images.txt", f"{name}.jpg\n")
    splits = load_captions(tmp_path)
    assert captions_by_id(splits["train"]) == {"a.jpg": ["A dog .", '" Go " , he says']}
    assert [splits[name][0]["image_id"] for name in ("validation", "test")] == ["b.jpg", "c.jpg"]
    assert check_dataset(splits["train"])[1].problems == {"images in no split": ["d.jpg.1"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results_20130124.token", "1.jpg#0\tA dog, wet\n2.jpg#0\tA cat\n"),
        ("results.csv", "image_name| comment_number| comment\n1.jpg| 0| A dog, wet\n2.jpg| 0| A cat\n"),
        ("captions.txt", 'image,caption\n1.jpg,"A dog, wet"\n2.jpg,A cat\n'),
    ],
)
def test_flickr30k(write, tmp_path, captions_by_id, name, text):
    write(name, text, ["flickr30k-images/1.jpg", "flickr30k-images/2.jpg"])
    write("train.txt", "1\n")
    write("val.txt", "2\n")
    splits = load_captions(tmp_path)
    assert captions_by_id(check_dataset(splits["train"])[0]) == {"1.jpg": ["A dog, wet"]}
    assert captions_by_id(splits["validation"]) == {"2.jpg": ["A cat"]}


def test_artemis_is_split_by_painting(write):
    emotions = ["awe", "something else", "Fear"]
    rows = [f"Cubism,dürer_{n},{emotion},text {n} {emotion},3" for emotion in emotions for n in range(200)]
    photos = [unicodedata.normalize("NFD", f"wikiart/Cubism/dürer_{n}.jpg") for n in range(200)]
    file = write("artemis.csv", "\n".join(["art_style,painting,emotion,utterance,repetition", *rows]), photos)
    splits = load_captions(file)
    assert [len(split) for split in splits.values()] == [170, 10, 20]
    assert len({image_id for split in splits.values() for image_id in split["image_id"]}) == 200
    test = load_split(file, "test")
    assert list(test["image_id"]) == list(splits["test"]["image_id"])
    assert test[0]["emotions"] == ["awe", "something else", "fear"]
    assert [caption.split(" ", 2)[2] for caption in test[0]["captions"]] == emotions
    assert not check_dataset(test)[1]


def test_unknown_artemis_emotion(write):
    with pytest.raises(ValueError, match=f"line 2: 'joy'.*{EMOTIONS[0]}"):
        load_captions(write("a.csv", "art_style,painting,emotion,utterance\nCubism,x,joy,nice\n"))


def test_text_files_beside_photos(write, tmp_path, captions_by_id):
    write("train/z.txt", "a zebra\r\nstripes\r\n\r\n".encode("utf-16"), ["train/z.PNG", "train/bare.jpg"])
    write("train/cats/test label.jpg.txt", "a cat", ["train/cats/test label.jpg"])
    write("train/lost.txt", "no photo")
    write("train/._z.PNG", b"resource fork")
    write("val/b.txt", "a bird", ["val/b.webp"])
    write("val/b.json", {"width": 8})
    splits = load_captions(tmp_path)
    assert list(captions_by_id(splits["train"]).items()) == [
        ("train/bare.jpg", []),
        ("train/cats/test label.jpg", ["a cat"]),
        ("train/z.PNG", ["a zebra", "stripes"]),
    ]
    assert captions_by_id(splits["validation"]) == {"val/b.webp": ["a bird"]}
    assert check_dataset(splits["train"])[1].problems == {
        "captions without a photo": [str(tmp_path / "train/lost.txt")],
        "photos without a caption": [str(tmp_path / "train/bare.jpg")],
    }


def test_a_blank_line_parts_paragraphs_and_a_line_break_captions(write, tmp_path):
    write("a.txt", "\nA man stands.\n \n\nBehind him is a lawn.\nA photographer.\n", ["a.jpg"])
    assert load_split(tmp_path, "train")["captions"] == [["A man stands. Behind him is a lawn.", "A photographer."]]


def test_each_photo_reads_its_own_text(write, tmp_path, captions_by_id):
    write("a.txt", "the JPEG", ["a.jpg", "a.png", "a.dng", "b.jpg", "c.NEF"])
    for name, text in {"a.png.txt": "the PNG", "b.txt": " ", "b.caption": "corrected", "c.txt": "raw"}.items():
        write(name, text)
    expected = {"a.jpg": ["the JPEG"], "a.png": ["the PNG"], "b.jpg": ["corrected"], "c.NEF": ["raw"]}
    assert captions_by_id(load_split(tmp_path, "train")) == expected


@pytest.mark.parametrize(
    ("photos", "texts", "given"),
    [
        ("images", "texts", "."),
        ("Images", "captions", "Images"),
        ("set/train_img/cats", "set/train_txt/cats", "."),
        ("train/images", "train/captions", "."),
    ],
)
def test_texts_in_a_folder_beside_that_of_the_photos(write, tmp_path, photos, texts, given):
    for name in ("a", "test_label"):
        write(f"{texts}/{name}.txt", name, [f"{photos}/{name}.jpg"])
    rows, report = check_dataset(load_split(tmp_path / given, "train", validation_size=0))
    assert (rows["captions"], report.problems) == ([["a"], ["test_label"]], {})


def test_splits_within_the_folders_of_photos_and_texts(write, tmp_path):
    for split in ("train", "validation"):
        write(f"texts/{split}/a.txt", split, [f"images/{split}/a.jpg"])
        write(f"labels/{split}/a.txt", "0 0.5 0.5 1 1")
    assert [split["captions"] for split in load_captions(tmp_path).values()] == [[["train"]], [["validation"]]]


@pytest.mark.parametrize("key", ["{}", "{}.jpg", "/gone/photos/{}.jpg", "C:\\photos\\{}"])
@pytest.mark.parametrize(
    "first", [{"caption": "a man, a coat", "tags": "tripod"}, {"tags": ["a man", "a coat"]}, "a man, a coat"], ids=str
)
def test_json_keyed_by_a_photos_stem_or_path(write, tmp_path, shows, key, first):
    write("meta_cap.json", {key.format("a"): first, key.format("b"): {"caption": "a lawn"}}, ["a.jpg", "b.jpg"])
    write("config.json", {"name": "a run", "optimizer": {"tags": "none"}})
    rows = load_split(tmp_path, "train")
    assert rows["captions"] == [["a man, a coat"], ["a lawn"]]
    assert shows(rows[1]["image"], "b.jpg")


@pytest.mark.parametrize(("name", "content"), [("a.txt", "corrected"), ("c.csv", "image,caption\na.jpg,corrected\n")])
def test_json_keyed_by_stems_gives_way_to_other_captions_unless_it_is_named(write, tmp_path, name, content, caplog):
    write(name, content, ["a.jpg"])
    for keyed in ("meta_cap.json", "meta_lat.json"):
        write(keyed, {"a": {"caption": "merged earlier"}})
    assert load_split(tmp_path, "train")["captions"] == [["corrected"]]
    assert "meta_cap.json lies beside other captions" in caplog.text
    assert load_split(tmp_path / "meta_cap.json", "train")["captions"] == [["merged earlier"]]


def test_caption_files_beside_photos_on_a_nas(write, tmp_path, captions_by_id, caplog):
    write("a.caption", "a dog", ["a.jpg", "@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg"])
    write("#recycle/captions.csv", "image,caption\nold.jpg,binned\n", ["#recycle/old.jpg"])
    assert captions_by_id(load_split(tmp_path, "train")) == {"a.jpg": ["a dog"]}
    assert f"folders skipped in {tmp_path}: 2" in caplog.text


@pytest.mark.parametrize(
    "turns",
    [
        [{"from": "human", "value": "<image>\nWhat is shown?"}, {"from": "gpt", "value": "A dog."}],
        [{"from": "gpt", "value": "A dog."}, {"from": "human", "value": "Wet?"}, {"from": "gpt", "value": "No."}],
        [{"role": "user", "content": [{"type": "image"}]}, {"role": "assistant", "content": [{"text": "A dog."}]}],
    ],
)
def test_the_first_answer_of_a_conversation_is_the_caption(write, captions_by_id, turns):
    rows = [{"id": "1", "image": name, "conversations": turns} for name in ("a.jpg", "b.jpg")]
    assert captions_by_id(load_split(write("train.json", rows), "train")) == {"a.jpg": ["A dog."], "b.jpg": ["A dog."]}


@pytest.mark.parametrize(
    ("suffix", "packed", "streaming"),
    [
        ("txt", False, False),
        ("txt", True, False),
        ("txt", True, True),
        ("json", True, False),
        ("caption", True, False),
    ],
)
def test_img2dataset_and_webdataset(write, tmp_path, shows, suffix, packed, streaming):
    for name in "01":
        shard = write(f"0000{name}/{name}.json", {"url": "unused", "caption": name}, [f"0000{name}/{name}.jpg"]).parent
        if suffix != "json":
            write(f"0000{name}/{name}.{suffix}", name)
        write(f"0000{name}_stats.json", {"count": 1})
        Dataset.from_dict({"url": ["unused://"], "caption": [name]}).to_parquet(shard.with_suffix(".parquet"))
        if packed:
            with tarfile.open(shard.with_suffix(".tar"), "w") as archive:
                for file in sorted(shard.iterdir()):
                    archive.add(file, file.name)
            shutil.rmtree(shard)
    for path, names in ((tmp_path, "01"), (tmp_path / "00001.parquet", "1")):
        rows = list(load_split(path, "train", streaming=streaming))
        assert [row["captions"] for row in rows] == [[name] for name in names]
        assert shows(rows[-1]["image"], "00001/1.jpg")


def test_image_folder_with_metadata_in_each_split(write, tmp_path, shows):
    for split in ("train", "test"):
        write(f"{split}/metadata.jsonl", json.dumps({"file_name": "1.jpg", "text": split}), [f"{split}/1.jpg"])
    for name, split in load_captions(tmp_path).items():
        assert split[0]["captions"] == [name]
        assert shows(split[0]["image"], f"{name}/1.jpg")


def test_two_layouts_in_a_folder_need_a_choice(official_coco, write):
    write("mine.csv", "image,caption\nx.jpg,mine\n")
    with pytest.raises(ValueError, match=r"mine\.csv \(table\).*`layout`"):
        load_captions(official_coco)
    assert load_captions(official_coco, layout="table")["train"]["captions"] == [["mine"]]


def test_folder_without_captions_says_what_it_saw(write, tmp_path):
    write("sizes.csv", "image,width\na.jpg,8\n", ["a.jpg"])
    with pytest.raises(ValueError, match=r"Found no captions.*sizes\.csv.*`caption_column`"):
        load_captions(tmp_path)


@pytest.mark.parametrize(
    ("path", "sizes"),
    [
        ("flickr8k", {"train": 6000, "validation": 1000, "test": 1000}),
        ("coco", {"train": 3793, "validation": 481}),
        ("coco-original", {"validation": 20}),
        ("formats/coco_karpathy_val.json", {"validation": 20}),
        ("formats/nocaps_val_image_info.json", {"validation": 20}),
        ("formats/dataset_flickr8k.json", {"train": 1, "validation": 1}),
    ],
)
def test_real_files(real_data, path, sizes):
    splits = load_captions(real_data / path)
    assert splits.num_rows == sizes
    if not path.startswith("formats"):
        assert not check_dataset(splits["validation"].select(range(20)))[1]


def test_real_coco_agrees_with_pycocotools(real_data, captions_by_id):
    file = real_data / "coco/annotations/captions_val.json"
    oracle = pytest.importorskip("pycocotools.coco").COCO(file)
    expected = {i: [" ".join(item["caption"].split()) for item in oracle.imgToAnns[i]] for i in oracle.imgs}
    assert captions_by_id(load_split(file, "val")) == expected


def test_split_lists_tell_namesakes_apart(write, tmp_path):
    write("captions.csv", "image,caption\ncats/1.jpg,a cat\ndogs/1.jpg,a dog\n")
    write("val.txt", "dogs\\1.jpg\n")
    splits = load_captions(tmp_path)
    assert (splits["train"]["captions"], splits["validation"]["captions"]) == ([["a cat"]], [["a dog"]])
