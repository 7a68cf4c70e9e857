import json
import shutil

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import Dinov2Config, Dinov2Model
from typer.testing import CliRunner

from transformers_grit import GritForCaptioning
from transformers_grit.cli import app
from transformers_grit.training import DetectionRecipe, train
from transformers_grit.training.initial_detector import detector_for


@pytest.fixture
def detection_recipe(tmp_path, box_data):
    torch.manual_seed(0)
    backbone = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8, image_size=64)
    Dinov2Model(backbone).save_pretrained(tmp_path / "vit")
    config = {"hidden_size": 64, "num_attention_heads": 2, "num_queries": 6, "region_layers": 2, "region_dropout": 0}
    model = {
        "backbone": tmp_path / "vit",
        "config": config | {"pyramid_scales": [1, 0.5], "region_intermediate_size": 64},
        "image_size": {"height": 64, "width": 64},
    }
    defaults = {"data": box_data, "model": model, "freeze": "backbone", "batch_size": 8, "log_every": 1}
    return lambda name, **changes: DetectionRecipe(output_dir=tmp_path / name, **defaults | changes)


def test_it_learns_and_evaluate_agrees_with_pycocotools(detection_recipe, box_data, tmp_path, read_log):
    options = {
        "max_steps": 200,
        "evaluate_every": 200,
        "learning_rate": 3e-3,
        "schedule": "linear",
        "max_grad_norm": 0.1,
    }
    folder = train(detection_recipe("run", cache_features=True, **options))
    [validation] = read_log(tmp_path / "run", "validation")
    assert validation["map_50"] > 0.3
    assert "pipeline_tag: object-detection" in (folder / "README.md").read_text()

    arguments = ["evaluate", "--model", folder, "--data", box_data, "--output", tmp_path / "scored", "--json"]
    scores = json.loads(CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout)
    coco = COCO(box_data / "annotations/instances_val.json")
    evaluation = COCOeval(coco, coco.loadRes(str(tmp_path / "scored/results.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert [scores["map"], scores["map_50"]] == pytest.approx(evaluation.stats[:2].tolist(), abs=1e-9)
    assert scores["map_50"] == pytest.approx(validation["map_50"], abs=0.02)


def test_accumulation_gives_the_same_losses(detection_recipe, detector_folder, tmp_path, read_log):
    model = {"pretrained": detector_folder, "config": {"region_dropout": 0, "swin_drop_path": 0}}
    options = {
        "model": model,
        "freeze": [],
        "max_steps": 2,
        "augment": True,
        "short_sides": [72, 88],
        "learning_rate": 1e-6,
    }
    for accumulation in (1, 3):
        train(detection_recipe(str(accumulation), accumulation=accumulation, **options))
    whole, parts = (read_log(tmp_path / name, "train") for name in "13")
    assert parts == [pytest.approx(record, rel=1e-3) for record in whole]


def test_known_classes_and_attributes_keep_their_rows(make_detector, tiny_processor, pictures):
    old = make_detector()
    new = detector_for(old, ["Blue", "yellow", "red", "green"], ["tall", "shiny"]).eval()
    inputs = tiny_processor(images=pictures[0], return_tensors="pt")
    before, after = old(**inputs), new(**inputs)
    torch.testing.assert_close(after.logits[..., [2, 3, 0]], before.logits)
    torch.testing.assert_close(after.pred_boxes, before.pred_boxes)
    torch.testing.assert_close(after.attribute_logits[..., 0], before.attribute_logits[..., 1])


def test_a_new_detector_is_built_without_a_captioner(detection_recipe, monkeypatch):
    monkeypatch.setattr(GritForCaptioning, "__init__", lambda *_: pytest.fail("a captioner was built"))
    config = json.loads((train(detection_recipe("run", max_steps=1)) / "config.json").read_text())
    assert sorted(config["id2label"].values()) == ["blue", "green", "red"]


def test_a_recipe_is_for_one_kind_of_model(detection_recipe):
    with pytest.raises(ValueError, match="a detector or a captioner"):
        detection_recipe("run", stages=[{}, {"objective": "cross_entropy"}])


def test_visual_genome_with_attributes_and_a_label_map_with_gaps(detection_recipe, real_data, tmp_path, read_log):
    genome, label_map = real_data / "visual-genome", tmp_path / "labels.json"
    label_map.write_text(json.dumps({"man": 1, "tree": 4, "window": 5, "building": 9, "wall": 12}))
    data = {"path": genome, "validation_size": 6}
    options = {"max_steps": 2, "batch_size": 4, "augment": True, "freeze": [], "gradient_checkpointing": True}
    folder = train(detection_recipe("run", data=data, label_map=label_map, **options))
    config = json.loads((folder / "config.json").read_text())
    assert (len(config["id2label"]), config["id2label"]["4"]) == (13, "tree")
    assert "white" in config["attributes"]
    assert read_log(tmp_path / "run", "train")[0]["loss_attribute_present"] > 0

    arguments = ["--model", folder, "--data", genome, "--validation-size", 6, "--output", tmp_path / "scored"]
    result = CliRunner().invoke(app, ["evaluate", "--json", *map(str, arguments)], catch_exceptions=False)
    assert len({box["image_id"] for box in json.loads((tmp_path / "scored/results.json").read_text())}) == 6
    assert json.loads(result.stdout)["map_50"] == pytest.approx(read_log(tmp_path / "run", "validation")[0]["map_50"])


def test_validation_without_boxes_stops_the_run_at_once(detection_recipe, box_data, tmp_path):
    path = shutil.copytree(box_data, tmp_path / "boxes") / "annotations/instances_val.json"
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"annotations": content["annotations"][-1:]}))
    with pytest.raises(ValueError, match="no box to score"):
        train(detection_recipe("run", data=tmp_path / "boxes", max_validation_images=2))
