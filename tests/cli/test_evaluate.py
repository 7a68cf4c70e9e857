import json
import shutil
import subprocess
import sys

import pytest
import torch
from pycocotools.coco import COCO
from transformers import pipeline
from typer.testing import CliRunner

from transformers_grit import GritImageProcessor, GritProcessor, GritTokenizer
from transformers_grit.cli import app
from transformers_grit.metrics import collapse_repeats, score_captions
from transformers_grit.model.generation_grit import generate_together
from transformers_grit.model.network.extractor import GritExtractor

IDS = [70, 3, 41, 9, 12]
REFERENCES = [
    "a red square on the grass",
    "two big dog in a photo",
    "the cat with a small circle",
    "left",
    "green blue",
]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(pictures):
    return [*pictures, pictures[1].rotate(90, expand=True)]


@pytest.fixture
def write_data(tmp_path, photos):
    def write(name="captions_val.json", references=True, domains=None):
        (tmp_path / "images").mkdir(exist_ok=True)
        images = [{"id": image_id, "file_name": f"{image_id}.png"} for image_id in IDS]
        for index, (image, photo) in enumerate(zip(images, photos, strict=True)):
            photo.save(tmp_path / "images" / image["file_name"])
            image |= {"domain": domains[index]} if domains else {}
        annotations = [{"id": i, "image_id": i, "caption": text} for i, text in zip(IDS, REFERENCES, strict=True)]
        (tmp_path / name).write_text(
            json.dumps({"images": images} | ({"annotations": annotations} if references else {}))
        )
        return name

    return write


def evaluate(*arguments):
    result = CliRunner().invoke(
        app, ["evaluate", "--json", "--metrics", "bleu,rouge_l,cider", *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def captions_in(folder):
    rows = json.loads((folder / "results.json").read_text())
    assert sorted(row["image_id"] for row in rows) == sorted(IDS)
    by_id = {row["image_id"]: row["caption"] for row in rows}
    return [by_id[image_id] for image_id in IDS]


def generated(model, processor, photos):
    sequences = model.generate(**processor(images=photos, return_tensors="pt"))
    return processor.batch_decode(sequences, skip_special_tokens=True)


def test_scores_results_and_page(write_data, tiny_folder, make_model, tiny_processor, photos, tmp_path):
    scores = evaluate("--model", tiny_folder, "--data", write_data(), "--batch-size", 2)
    expected = generated(make_model(), tiny_processor, photos)
    assert captions_in(tmp_path / "evaluation") == expected
    assert scores == pytest.approx(score_captions(expected, [[text] for text in REFERENCES]).overall)
    assert json.loads((tmp_path / "evaluation/scores.json").read_text()) == scores
    assert sorted(COCO("captions_val.json").loadRes("evaluation/results.json").getImgIds()) == sorted(IDS)
    page = (tmp_path / "evaluation/report.html").read_text()
    assert page.count("<img") == len(IDS)
    assert all(text in page for text in REFERENCES)


def test_grit_score_repeats_an_evaluation_of_data_that_it_cannot_read(tiny_folder, photos, tmp_path):
    (tmp_path / "data").mkdir()
    for index, (photo, text) in enumerate(zip(photos, [*REFERENCES[1:], "猫 a 草"], strict=True)):
        photo.save(tmp_path / f"data/{index}.png")
        (tmp_path / f"data/{index}.txt").write_text(text.replace(" a ", "a"), encoding="utf-8")
    scores = evaluate("--model", tiny_folder, "--data", "data")
    options = ["--json", "--metrics", "bleu,rouge_l,cider", "--html", "page.html"]
    result = CliRunner().invoke(app, ["score", "evaluation/predictions.jsonl", *options], catch_exceptions=False)
    assert json.loads(result.stdout) == scores
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<img") == len(photos)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cider-frequencies", "captions_val.json"], "not a file of CIDEr-D"),
        (["--metrics", "clip_score", "--clip-model", "images"], "CLIPScore needs the model images"),
        (["--output", "captions_val.json/scores"], "Not a directory"),
    ],
)
def test_a_mistake_is_found_before_any_captioning(write_data, tiny_folder, monkeypatch, options, message):
    monkeypatch.setattr(GritExtractor, "forward", lambda *_: pytest.fail("a photo was captioned"))
    with pytest.raises((ValueError, OSError), match=message):
        evaluate("--model", tiny_folder, "--data", write_data(), *options)


def test_a_detectors_folder_is_made_before_any_detecting(detector_folder, box_data, grit, tmp_path, monkeypatch):
    monkeypatch.setattr(GritExtractor, "region_states", lambda *_: pytest.fail("a photo was searched"))
    (tmp_path / "file").touch()
    command = ["evaluate", "--model", detector_folder, "--data", box_data]
    assert "Not a directory" in grit(*command, "--output", "file/scores").error
    assert "no options about captions" in grit(*command, "--no-nocaps").error


def test_an_earlier_evaluation_is_kept(write_data, tiny_folder, tmp_path):
    for _ in range(2):
        evaluate("--model", tiny_folder, "--data", write_data(), "--limit", 2)
    assert len(json.loads((tmp_path / "evaluation-2/results.json").read_text())) == 2
    with pytest.raises(FileExistsError, match="evaluation exists"):
        evaluate("--model", tiny_folder, "--data", write_data(), "--output", "evaluation")


def test_two_processes_count_each_image_once(write_data, tiny_folder, two_processes, tmp_path):
    options = ["--model", tiny_folder, "--data", write_data(), "--batch-size", "2", "--release-protocol"]
    command = [sys.executable, *two_processes, "evaluate", "--json", "--metrics", "bleu,rouge_l,cider", *options]
    result = subprocess.run([*command, "--output", "two"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == evaluate(*options, "--output", "one")
    assert captions_in(tmp_path / "two") == captions_in(tmp_path / "one")


def test_the_release_protocol_pads_and_collapses(
    write_data, tiny_folder, make_model, tiny_processor, photos, tmp_path
):
    evaluate("--model", tiny_folder, "--data", write_data(), "--release-protocol")
    padded = generated(make_model(padded_batches=True), tiny_processor, photos)
    collapsed = list(map(collapse_repeats, padded))
    assert collapsed != padded
    assert collapsed != list(map(collapse_repeats, generated(make_model(), tiny_processor, photos)))
    assert captions_in(tmp_path / "evaluation") == collapsed


def test_an_ensemble(write_data, tiny_folder, make_model, tiny_processor, photos, tmp_path):
    models = [make_model(), make_model(seed=1, fusion="grid_only")]
    models[1].save_pretrained("second")
    tiny_processor.save_pretrained("second")
    evaluate("--model", tiny_folder, "--model", "second", "--data", write_data())
    with torch.no_grad():
        features = [
            model.get_visual_features(**tiny_processor(images=photos, return_tensors="pt")) for model in models
        ]
    expected = tiny_processor.batch_decode(generate_together(models, features), skip_special_tokens=True)
    assert captions_in(tmp_path / "evaluation") == expected != generated(models[0], tiny_processor, photos)

    words = tiny_processor.tokenizer.convert_ids_to_tokens(range(len(tiny_processor.tokenizer)))
    GritProcessor(tiny_processor.image_processor, GritTokenizer([*words[:-1], "three"])).save_pretrained("second")
    with pytest.raises(ValueError, match="one vocabulary"):
        evaluate("--model", tiny_folder, "--model", "second", "--data", write_data())


@pytest.mark.parametrize("references", [True, False])
def test_nocaps(write_data, tiny_folder, tiny_processor, tmp_path, monkeypatch, references):
    shutil.copytree(tiny_folder, "full-size")
    GritProcessor(GritImageProcessor(), tiny_processor.tokenizer).save_pretrained("full-size")
    sizes, forward = [], GritExtractor.forward
    monkeypatch.setattr(
        GritExtractor, "forward", lambda self, x, mask: sizes.append(x.shape[2:]) or forward(self, x, mask)
    )
    domains = ["in-domain", "in-domain", "out-domain", "out-domain", "in-domain"] if references else None
    data = write_data("val.json" if references else "nocaps_val_image_info.json", references, domains)
    scores = evaluate("--model", "full-size", "--data", data, "--batch-size", 1)
    assert sorted(sizes) == [(192, 640), (384, 512), (384, 512), (384, 576), (576, 384)]
    assert len(captions_in(tmp_path / "evaluation")) == len(IDS)
    assert set(scores.get("domains", ())) == set(domains or ())
    assert (tmp_path / "evaluation/scores.json").exists() == references


def test_a_broken_photo_is_named_and_never_skipped_in_silence(write_data, tiny_folder, tmp_path):
    data = write_data()
    (tmp_path / "images/41.png").write_bytes(b"not a photo")
    with pytest.raises(ValueError, match=r"(?s)41\.png.*--skip-broken"):
        evaluate("--model", tiny_folder, "--data", data)
    evaluate("--model", tiny_folder, "--data", data, "--skip-broken")
    assert len(json.loads((tmp_path / "evaluation/results.json").read_text())) == len(IDS) - 1


def test_objects_and_training_captions_are_found_with_the_data(
    write_data, tiny_folder, make_model, tiny_processor, photos, grit, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))  # no Java
    images = json.loads((tmp_path / write_data()).read_text())["images"]
    written = generated(make_model(), tiny_processor, photos)
    train = {"images": images[:1], "annotations": [{"image_id": IDS[0], "caption": written[1]}]}
    (tmp_path / "captions_train.json").write_text(json.dumps(train))
    (tmp_path / "instances_val.json").write_text(json.dumps({"images": images, "annotations": [], "categories": []}))
    scores = json.loads(grit("evaluate", "--model", tiny_folder, "--data", ".", "--json").out)
    assert scores["copied"] == written.count(written[1]) / len(IDS)
    assert {"chair_s", "chair_i", "length", "repeats", "vocabulary"} < scores.keys()
    assert json.loads(grit("score", "evaluation/predictions.jsonl", "--json").out) == scores


def test_a_caption_past_the_position_table_is_still_ranked(write_data, make_model, tiny_processor, grit):
    make_model(max_position_embeddings=3).save_pretrained("short")
    tiny_processor.save_pretrained("short")
    run = grit("evaluate", "--model", "short", "--data", write_data(), "--worst", 2)
    assert (run.error, len(run.out.splitlines())) == (0, 2)


def test_the_worst_captions_are_listed(write_data, tiny_folder, photos, grit, tmp_path):
    run = grit("evaluate", "--model", tiny_folder, "--data", write_data(), "--worst", 2, "--batch-size", 2)
    rows = [json.loads(line) for line in (tmp_path / "evaluation/fit.jsonl").read_text().splitlines()]
    captioner = pipeline("image-to-text", model=tiny_folder)
    table = torch.tensor([captioner.log_probability(photo, REFERENCES) for photo in photos])
    fits = table.diag() - (table.sum(0) - table.diag()) / (len(IDS) - 1)
    assert [row["fit"] for row in rows] == pytest.approx(sorted(fits.tolist()), abs=1e-4)
    assert [line.split('"')[1] for line in run.out.splitlines()] == [REFERENCES[i] for i in fits.argsort()[:2]]
