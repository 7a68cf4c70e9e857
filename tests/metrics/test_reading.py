import gzip
import json
import os
from pathlib import Path

import pytest

from transformers_grit.metrics import CaptionRow, read_predictions, write_coco_results

COCO = {
    "images": [{"id": 0, "file_name": "dog.jpg", "domain": "in-domain"}, {"id": 7, "file_name": "cat.jpg"}],
    "annotations": [
        {"image_id": 7, "caption": "a cat"},
        {"image_id": 0, "caption": "a dog"},
        {"image_id": 7, "caption": "one cat"},
    ],
}
ROWS = [{"prediction": "un café\u2028noir", "references": ["a", "b"]}, {"prediction": "", "references": "c"}]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.jsonl", LINES.encode()),
        ("windows.jsonl", (LINES.replace("\n", "\r\n\r\n") + "\r\n").encode("utf-8-sig")),
        ("zipped.jsonl.gz", gzip.compress(LINES.encode())),
        ("list.json", json.dumps(ROWS, indent=2).encode()),
        ("powershell.jsonl", LINES.encode("utf-16")),
        ("table.csv", "prediction,reference_1,reference_2\nun café\u2028noir,a,b\n,c,\n".encode()),
    ],
    ids=["plain", "windows", "zipped", "list", "utf-16", "csv"],
)
def test_rows_with_their_own_references(write, name, content):
    assert read_predictions(write(name, content)) == [
        CaptionRow(prediction="un café\u2028noir", references=["a", "b"]),
        CaptionRow(prediction="", references=["c"]),
    ]


@pytest.mark.parametrize(
    "keys",
    [
        [{"image_id": 7}, {"image_id": 0}],
        [{"image_id": "7"}, {"image_id": 0.0}],
        [{"image": "/photos/cat.jpg", "score": -1.5}, {"image": "C:\\photos\\dog.jpg"}],
    ],
)
def test_predictions_find_their_coco_references(write, keys):
    predictions = [key | {"caption": text} for key, text in zip(keys, ["x", "y"], strict=True)]
    rows = read_predictions(write("p.json", predictions), write("r.json", COCO))
    assert [(row.image_id, row.prediction, row.references, row.domain) for row in rows] == [
        (7, "x", ["a cat", "one cat"], None),
        (0, "y", ["a dog"], "in-domain"),
    ]


@pytest.mark.parametrize("printed", ["['a b', 'c']", ' ["a b", "c"]', "['a b' 'c']", "('a b', 'c')", ["['a b', 'c']"]])
def test_references_that_are_a_printed_list(write, printed):
    assert read_predictions(write("p.json", {"prediction": "a", "references": printed}))[0].references == ["a b", "c"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.csv", "image;caption\ncat.jpg;a cat\ncat.jpg;one cat\n".encode("utf-16")),
        ("r.txt", b"cat.jpg#0\ta cat\ncat.jpg#1\tone cat\n"),
        ("r.json", [{"id": 1, "image": "cat.jpg", "caption": "theirs", "references": ["a cat", "one cat"]}]),
    ],
)
def test_the_csv_of_grit_caption_with_references_as_training_reads_them(write, name, content):
    predictions = write("p.csv", b'image,caption,score,caption_2,score_2\r\n"x/cat.jpg","a, b",-1.5,"c",-2\r\n')
    expected = CaptionRow(prediction="a, b", references=["a cat", "one cat"], image="x/cat.jpg")
    assert read_predictions(predictions, write(name, content)) == [expected]


@pytest.mark.parametrize(
    "references",
    [
        {"annotations": [{"image_id": 7, "caption": "a cat"}], "images": [{"id": 7}]},
        [{"image_id": 7, "image": None, "references": ["a cat"]}],
        [{"image": "val2017/000000000007.jpg", "captions": ["a cat"]}],
    ],
)
def test_references_need_only_an_id(write, references):
    [row] = read_predictions(write("p.json", [{"image_id": 7, "caption": "x"}]), write("r.json", references))
    assert (row.image_id, row.references) == (7, ["a cat"])


@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="needs pipes that have a path")
def test_predictions_from_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(LINES.encode())
    with os.fdopen(reading):
        assert len(read_predictions(f"/dev/fd/{reading}")) == 2


def test_missing_repeated_and_unknown_images_are_all_named(write):
    predictions = write("p.json", [{"image_id": image_id, "caption": "x"} for image_id in (7, "7", 99)])
    with pytest.raises(ValueError, match=r"not list 1 image: 99; .*more than one .*: 7; .*no prediction .*: 0 "):
        read_predictions(predictions, write("r.json", COCO))


def test_subset_allows_only_missing_images(write):
    references = write("r.json", COCO)
    assert len(read_predictions(write("p.json", [{"image_id": 7, "caption": "x"}]), references, subset=True)) == 1
    with pytest.raises(ValueError, match="99"):
        read_predictions(write("p.json", [{"image_id": 99, "caption": "x"}]), references, subset=True)


def test_karpathys_file_expects_only_the_split_that_was_captioned(write):
    images = [
        {"cocoid": 10 + i, "imgid": i, "filename": f"{i}.jpg", "split": split, "sentences": [{"raw": f"text {i}"}]}
        for i, split in enumerate(["train", "val", "test", "test"])
    ]
    references = write("r.json", {"images": images})
    assert read_predictions(write("p.json", [{"image_id": 11, "caption": "x"}]), references)[0].references == [
        "text 1"
    ]
    with pytest.raises(ValueError, match="no prediction for 1 image: 13"):
        read_predictions(write("p.json", [{"image_id": 12, "caption": "x"}]), references)


def test_blips_file_has_its_ids_in_the_file_names(write):
    references = write("r.json", [{"image": "val2014/COCO_val2014_000000000042.jpg", "caption": ["a", "b"]}])
    assert read_predictions(write("p.json", [{"image_id": 42, "caption": "x"}]), references)[0].references == [
        "a",
        "b",
    ]


def test_a_file_name_that_two_folders_share_needs_its_folder(write):
    references = write("r.json", [{"image": f"{name}/1.jpg", "references": [name]} for name in ("cubism", "baroque")])
    predictions = write("p.json", [{"image": "art/baroque/1.jpg", "caption": "x"}])
    assert read_predictions(predictions, references, subset=True)[0].references == ["baroque"]
    with pytest.raises(ValueError, match=r"1\.jpg"):
        read_predictions(write("p.json", [{"image": "1.jpg", "caption": "x"}]), references, subset=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no captions"),
        (b'{"prediction": "a"}\n\n{"prediction": "b', "line 3: this is not JSON"),
        (b'{"prediction": "a"}\n{"text": "b"}', 'line 2: "prediction" or "caption" is missing.*text'),
        (b'{"prediction": ["a"]}', '"prediction" must be text'),
        (b'{"prediction": "a", "references": [["a"]]}', "every reference must be text"),
        (b'["a dog"]', "record 1: expected a JSON object"),
        (b"{\"prediction\": \"['a dog', 'a cat']\"}", 'line 1: "prediction" must be text'),
        pytest.param(b"[" * 20_000 + b"]" * 20_000, "limit of 100", id="deep"),
        pytest.param(b'{"prediction": "%s"}' % (b"a," * 50_000), "line 1: .*limit is 20,000", id="long"),
        (b'{"image": "a.jpg", "caption": "x"}\n' * 2, r"more than one prediction for 1 image: a\.jpg"),
    ],
)
def test_a_bad_file_is_explained(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_predictions(write("p.jsonl", content))


def test_a_results_file_needs_no_references_and_has_no_line_breaks(tmp_path):
    rows = [CaptionRow(image_id=0, prediction="un\r\ncafé"), CaptionRow(image_id=7, prediction="")]
    write_coco_results(tmp_path / "results.json", rows)
    written = json.loads((tmp_path / "results.json").read_text(encoding="ascii"))
    assert written == [{"image_id": 0, "caption": "un café"}, {"image_id": 7, "caption": ""}]


def test_the_coco_tools_load_a_results_file(write, tmp_path):
    coco = pytest.importorskip("pycocotools.coco")
    write_coco_results(tmp_path / "results.json", [CaptionRow(image_id=7, prediction="a cat")])
    annotations = [item | {"id": index} for index, item in enumerate(COCO["annotations"])]
    truth = coco.COCO(write("r.json", COCO | {"annotations": annotations}))
    assert truth.loadRes(str(tmp_path / "results.json")).imgToAnns[7][0]["caption"] == "a cat"


@pytest.mark.parametrize(("ids", "message"), [([1, None], "none for 1 image: row 2"), ([3, 3], "more than one.*: 3")])
def test_a_results_file_has_each_id_once(tmp_path, ids, message):
    with pytest.raises(ValueError, match=message):
        write_coco_results(tmp_path / "results.json", [CaptionRow(image_id=i, prediction="x") for i in ids])
