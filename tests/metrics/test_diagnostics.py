import json
import math
from pathlib import Path

import pytest

from transformers_grit.metrics import CaptionRow, find_copies, ptb_tokenize, read_objects, score_captions
from transformers_grit.metrics.chair import ObjectWords


@pytest.mark.parametrize(
    ("caption", "classes"),
    [
        ("Two men's puppies chase geese.", ["person", "dog", "bird"]),
        ("a hot dog beside teddy bears", ["hot dog", "teddy bear"]),
        ("a baby elephant near a passenger train", ["elephant", "train"]),
        ("a baby at a bus stop by the train tracks", ["person"]),
        ("a couple of buses and wine glasses", ["bus", "wine glass"]),
        ("an orange and white cat on an orange sofa", ["cat", "couch"]),
        ("an orange on a plate of oranges", ["orange", "orange"]),
    ],
)
def test_the_objects_that_a_caption_names(caption, classes):
    assert ObjectWords({"dog"}).find(ptb_tokenize(caption)) == classes


def test_chair_counts_captions_and_object_words():
    predictions = ["a dog and a cat on a sofa", "a man with a kite", "the sky", "a zebra"]
    references = [["A pet on a couch."], ["A kite."], ["Clouds."], ["A horse."]]
    scores = score_captions(predictions, references, ["chair"], objects=[["dog"], ["person"], [], None])
    assert scores.overall == pytest.approx({"chair_s": 1 / 3, "chair_i": 1 / 5})
    assert scores.absent == [["cat"], [], [], []]
    assert math.isnan(scores.rows["chair_s"][3])


def test_other_labels_than_cocos_are_the_only_classes():
    scores = score_captions(["a man with spanners", "a puppy"], [["x"]] * 2, ["chair"], objects=[["Dog"], ["spanner"]])
    assert scores.absent == [["spanner"], ["dog"]]


@pytest.mark.filterwarnings("ignore:.*scored by character")
def test_wording():
    predictions = ["A dog on a bed.", "a dog and a dog", "a a cat", "猫。"]
    copied = find_copies(predictions, iter(["a dog on a bed", "a cat", "猫"]))
    scores = score_captions(predictions, [["x"]] * 3 + [["犬"]], ["wording"], copied=copied)
    assert scores.overall == {"length": 14 / 4, "repeats": 0.5, "vocabulary": 7, "copied": 0.5}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", 'image,labels\n7.jpg,"dog, cat"\n'),
        ("labels.csv", "image_id,label\n7,dog\n7,cat\n"),
        ("objects.json", '[{"image_id": 7, "objects": [{"names": ["dog"]}, {"names": ["cat"]}]}]'),
    ],
)
def test_tables_of_labels(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    rows = [CaptionRow(prediction="", image_id=index, image=f"photos/{index}.jpg") for index in (7, 8)]
    with pytest.warns(UserWarning, match="lacks 1 of the 2"):
        assert read_objects(tmp_path / name, rows) == [["cat", "dog"], None]


def test_grit_score_shows_them_also_on_its_page(grit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))  # no Java
    images = [{"id": index, "file_name": f"{index}.jpg"} for index in (1, 2)]
    files = {
        "results.json": [{"image_id": 1, "caption": "a dog"}, {"image_id": 2, "caption": "a red cat"}],
        "captions.json": {"images": images, "annotations": [{"image_id": i, "caption": "A pet."} for i in (1, 2)]},
        "train.json": [{"image": "9.jpg", "caption": "A dog."}],
        "instances.json": {
            "images": images,
            "annotations": [{"image_id": 1, "category_id": 18}],
            "categories": [{"id": 18, "name": "dog"}],
        },
    }
    for name, content in files.items():
        Path(name).write_text(json.dumps(content))
    command = ["score", "results.json", "--references", "captions.json"]
    run = grit(*command, "--objects", "instances.json", "--train-data", "train.json", "--html", "page.html")
    printed = dict(line.split() for line in run.out.splitlines())
    assert [printed[key] for key in ("chair_s", "copied", "length", "vocabulary")] == [
        "0.5000",
        "0.5000",
        "2.5000",
        "4",
    ]
    page = Path("page.html").read_text()
    assert "chair_i" in page and page.count("not in the photo: cat") == 1
    assert "CHAIR needs the objects" in grit(*command, "--metrics", "chair").error
    assert "not a COCO instances file" in grit(*command, "--objects", "captions.json").error
