import json

import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Image, List, Value

from transformers_grit.data.detection import DetectionSource, load_detection, readers

BOX = [10, 5, 30, 20]


def test_coco_folder(coco, write, tmp_path):
    boxes = [("dog", [1.1, 2, 3, 4], {"area": 7.5}), ("cat", BOX, {"iscrowd": 1})]
    coco("c/annotations/instances_train2017.json", {7: boxes}, folder="c/train2017")
    coco("c/annotations/instances_val2017.json", {8: [("cat", BOX)]}, folder="c/val2017")
    write("c/annotations/captions_train2017.json", {"images": [], "annotations": []})
    data = load_detection([tmp_path / "c"])
    assert list(data.train) == [
        {
            "image_id": 7,
            "image": {"bytes": None, "path": str(tmp_path / "c/train2017/000000000007.jpg")},
            "width": 100,
            "height": 50,
            "boxes": [[1.1, 2, 3, 4], BOX],
            "labels": [1, 0],
            "areas": [7.5, 600],
            "is_crowd": [False, True],
            "attributes": [[], []],
            "has_attributes": False,
        }
    ]
    assert data.validation["c"]["image_id"] == [8]
    assert (data.labels, data.attributes, data.category_ids) == (["cat", "dog"], [], {"c": {0: 10, 1: 20}})


def test_a_folder_for_each_split_with_its_own_category_ids(coco, tmp_path, names_by_id):
    coco("c/train/_annotations.coco.json", {1: [("cat", BOX)]}, folder="c/train")
    coco("c/valid/_annotations.coco.json", {1: [("cat", BOX)]}, ("dog", "cat"), folder="c/valid")
    data = load_detection(tmp_path / "c")
    assert names_by_id(data, data.train) == names_by_id(data, data.validation["c"]) == {1: ["cat"]}
    assert "/valid/" in data.validation["c"][0]["image"]["path"]
    assert data.category_ids["c"] == {0: 20, 1: 10}


def test_boxes_find_their_images_across_batches(write, photo):
    photo("a.jpg")
    count = 4500
    images = [{"id": f"i{i}", "file_name": "a.jpg", "width": 9000, "height": 9} for i in range(count)]
    boxes = [
        {"image_id": f"i{i}", "category_id": 1, "bbox": [i, y, 1, 1], "attributes": [f"w{(i + y) % 3}"]}
        for y in range(2)
        for i in reversed(range(count))
    ]
    path = write("all.json", {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]})
    rows = load_detection(path, attributes=["w0", "w1", "w2"]).train.to_dict()
    assert rows["image_id"] == [f"i{i}" for i in range(count)]
    assert rows["boxes"] == [[[i, 0, 1, 1], [i, 1, 1, 1]] for i in range(count)]
    assert rows["attributes"] == [[[i % 3], [(i + 1) % 3]] for i in range(count)]


@pytest.mark.parametrize("folder", ["o/train/patch3", "o/images/train"])
def test_objects365_names_folders_that_its_archives_lack(coco, tmp_path, folder):
    images = {1: [("cat", BOX)], 2: [("dog", BOX)]}
    coco("o/zhiyuan_objv2_train.json", images, folder=folder, file_name="images/v1/patch3/objects365_v1_{:08d}.jpg")
    paths = [row["image"]["path"] for row in load_detection(tmp_path / "o").train]
    assert paths == [str(tmp_path / folder / f"objects365_v1_0000000{i}.jpg") for i in images]


def test_visual_genome(genome, names_by_id):
    folder = genome({1: [("Man ", ["Tall", "old"]), ("hat", None)], 2: [("hat", ["old"])], 3: [("hat", [])]})
    data = load_detection(folder)
    assert (data.labels, data.attributes) == (["hat", "man"], ["old", "tall"])
    assert names_by_id(data, data.train) == {1: ["man", "hat"], 2: ["hat"], 3: ["hat"]}
    assert data.train["attributes"] == [[[1, 0], []], [[0]], [[]]]
    assert data.train["has_attributes"] == [True, True, False]
    assert (data.train[0]["width"], data.train[0]["boxes"][1]) == (100, [1, 2, 30, 20])


def test_visual_genome_attributes_follow_merged_objects(genome, write):
    folder = genome({1: [("man", ["tall"]), ("man", ["old", "tall"])]})
    merged = {"object_id": 0, "merged_object_ids": [1], "names": ["man"], "x": 0, "y": 0, "w": 5, "h": 5}
    write("vg/objects.json", [{"image_id": 1, "objects": [merged]}])
    assert load_detection(folder, attributes=["old", "tall"]).train["attributes"] == [[[1, 0]]]


def test_visual_genome_split_lists(genome, write):
    folder = genome({i: [("man", [])] for i in range(1, 5)})
    for name, line in {"train": "1", "val": "VG_100K/2.jpg xml/2.xml", "test": "3.jpg"}.items():
        write(f"vg/{name}.txt", line)
    data = load_detection(folder)
    assert (data.train["image_id"], data.validation["vg"]["image_id"]) == ([1], [2])
    assert data.report.problems == {"vg: images in no split": ["4"]}
    assert load_detection(folder, split="test").validation["vg"]["image_id"] == [3]


@pytest.mark.parametrize("header", ["", "LabelName,DisplayName\n"])
def test_open_images(write, photo, tmp_path, header):
    photo("oi/train_0/0012.jpg", (200, 100))
    photo("oi/train_a/a1e5.jpg", (40, 80))
    write("oi/train_a/a000.jpg", b"")
    write("oi/class-descriptions-boxable.csv", f'{header}/m/01,Cat\n/m/02,"Salt, pepper"\n/m/03,Unseen\n')
    write("oi/train-annotations-human-imagelabels.csv", "ImageID,Source,LabelName,Confidence\n")
    lines = [
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf",
        "0012,xclick,/m/01,1,0.25,0.75,0.5,1,0,-1",
        "a1e5,xclick,/m/01,1,0,0.5,0,0.25,1,0",
        "0012,xclick,/m/02,1,0,1,0,1,0,1",
        "a000,xclick,/m/01,1,0,1,0,1,0,0",
    ]
    write("oi/oidv6-train-annotations-bbox.csv", "\n".join(lines))
    data = load_detection(tmp_path / "oi")
    assert data.train["image_id"] == ["0012", "a1e5"]
    assert data.train["boxes"] == [[[50, 50, 100, 50], [0, 0, 200, 100]], [[0, 0, 20, 20]]]
    assert data.train["is_crowd"] == [[False, True], [False]]
    assert (data.labels, data.category_ids["oi"]) == (["Cat", "Salt, pepper"], {0: "/m/01", 1: "/m/02"})
    assert "a000.jpg" in data.report.problems["oi, train: broken photos"][0]

    (tmp_path / "oi/class-descriptions-boxable.csv").unlink()
    with pytest.raises(OSError, match="class-descriptions"):
        load_detection(tmp_path / "oi")


def test_open_images_over_many_blocks(write, photo, monkeypatch):
    monkeypatch.setattr(readers, "_CSV_BLOCK", 64)
    for name in "abc":
        photo(f"train/{name}.jpg")
    write("class-descriptions-boxable.csv", "/m/0,Other name")
    write("challenge-2019-classes-description-500.csv", "/m/0,Cat\n/m/1,Dog")
    lines = [f"{'abc'[i % 3]},/m/{i % 2},0,1,0,1" for i in range(600)]
    path = write("challenge-2019-train-bbox.csv", "\n".join(["ImageID,LabelName,XMin,XMax,YMin,YMax", *lines]))
    data = load_detection(path)
    assert (data.train["image_id"], data.labels) == (["a", "b", "c"], ["Cat", "Dog"])
    assert data.train["labels"] == [[0, 1] * 100, [1, 0] * 100, [0, 1] * 100]


def test_hub_data_keeps_its_embedded_photos_and_joins_other_sources(photo, coco, write, tmp_path, names_by_id):
    photos = [{"bytes": photo("p.png", (60 + i, 40)).read_bytes(), "path": None} for i in range(3)]
    objects = {"bbox": List(List(Value("float32"))), "category": List(ClassLabel(names=["fox", "Dog"]))}
    features = Features(image_id=Value("int64"), picture=Image(), objects=objects)
    things = [{"bbox": [[1, 2, 11, 22]] * len(labels), "category": labels} for labels in ([1], [], [0, 1])]
    table = Dataset.from_dict({"image_id": [5, 6, 7], "picture": photos, "objects": things}, features)
    DatasetDict(train=table, val=table).save_to_disk(tmp_path / "saved")
    hub = DetectionSource(path=tmp_path / "saved", box_format="xyxy", repeat=2)
    data = load_detection([coco("train.json", {1: [("dog", BOX)]}), hub])
    assert names_by_id(data, data.train) == {1: ["dog"], 5: ["dog"], 7: ["fox", "dog"]}
    assert data.train["image_id"] == [1, 5, 7, 5, 7]
    assert (data.train[4]["image"], data.train[4]["width"]) == (photos[2], 62)
    assert data.train[1]["boxes"] == [[1, 2, 10, 20]]
    assert data.validation["saved"]["image_id"] == [5, 6, 7]
    captions = write("test.csv", "image,caption\nCOCO_val2014_000000000005.jpg,a dog")
    assert load_detection(hub, exclude=[{"path": captions, "splits": ["test"]}]).train["image_id"] == [7, 7]


def test_hub_folder_with_numbers_for_classes(write, photo, tmp_path, names_by_id):
    photo("h/train/a.png")
    write("h/train/metadata.jsonl", json.dumps({"file_name": "a.png", "objects": [{"bbox": BOX, "label": 3}]}) + "\n")
    data = load_detection({"path": tmp_path / "h", "layout": "hub", "rename": {3: "owl"}})
    assert names_by_id(data, data.train) == {0: ["owl"]}
    assert (data.train[0]["height"], data.category_ids) == (50, {"h": {0: 3}})


IMAGE, CATEGORIES = {"id": 1, "file_name": "a.jpg"}, [{"id": 1, "name": "a"}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotations": [{"image_id": 1, "caption": "a cat"}]}, "holds captions"),
        ({"annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3]}]}, "four numbers"),
        ({"annotations": [{"image_id": 1, "bbox": BOX}]}, "without the field 'category_id'"),
        ({"images": [IMAGE, IMAGE]}, "the id 1 to more than one"),
        ({"images": [IMAGE | {"width": "wide"}]}, "bad.json.*wide"),
        ({"images": [3]}, "wrong form"),
        ({"images": []}, "lists no images"),
        ({"categories": []}, "no `categories`"),
        ({}, "set `images`"),
    ],
)
def test_bad_files_are_named(write, changes, message):
    with pytest.raises(ValueError, match=message):
        load_detection(write("bad.json", {"images": [IMAGE], "categories": CATEGORIES} | changes))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_boxes_and_label_maps_as_windows_saves_them(coco, write, tmp_path, encoding):
    path = coco("c/train.json", {1: [("dog", BOX)]}, folder="c/images")
    path.write_bytes(path.read_text().encode(encoding))
    data = load_detection(tmp_path / "c", label_map=write("map.json", '{"dog": 3}'.encode(encoding)))
    assert data.train["labels"] == [[3]]


def test_a_folder_with_no_boxes_or_two_sets(coco, tmp_path):
    with pytest.raises(ValueError, match="Found no boxes"):
        load_detection(tmp_path)
    for year in (2014, 2017):
        coco(f"instances_train{year}.json", {1: []})
    with pytest.raises(ValueError, match="more than one set"):
        load_detection(tmp_path)


def test_real_coco_equals_its_file(real_data):
    path = real_data / "coco-original/annotations/instances_val2017.json"
    data = load_detection(path, label_map=real_data / "formats/vgcocooiobjects_v1_class2ind.json", split="val")
    ((name, rows),) = data.validation.items()
    read = [
        (row["image_id"], data.category_ids[name][label], box, area, crowd)
        for row in rows
        for label, box, area, crowd in zip(row["labels"], row["boxes"], row["areas"], row["is_crowd"], strict=True)
    ]
    fields = ("image_id", "category_id", "bbox", "area", "iscrowd")
    assert sorted(read) == sorted(tuple(map(box.get, fields)) for box in json.loads(path.read_text())["annotations"])
    assert (len(data.labels), len(data.category_ids[name])) == (1849, 80)


def test_real_visual_genome_equals_its_file(real_data):
    data = load_detection({"path": real_data / "visual-genome", "max_attributes": 10_000})
    expected = json.loads((real_data / "visual-genome/attributes.json").read_text())
    assert len(data.train) == len(expected) == 40
    for row, image in zip(data.train, expected, strict=True):
        words = [{" ".join(w.lower().split()) for w in thing.get("attributes", [])} for thing in image["attributes"]]
        assert [{data.attributes[index] for index in ids} for ids in row["attributes"]] == words


@pytest.mark.parametrize(("box", "cause"), [([4, 3, 7, 5], "two corners"), ([0.5, 0.5, 0.2, 0.2], "fractions")])
def test_boxes_in_another_format_are_refused(write, box, cause):
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 6}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": box}] * 20,
        "categories": [{"id": 1, "name": "dog"}],
    }
    file = write("boxes.json", content, ["a.png"])
    with pytest.raises(ValueError, match=cause):
        load_detection(file)
    assert len(load_detection({"path": file, "box_format": "xywh"}).train) == 1
