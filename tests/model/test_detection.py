import json
import logging
import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig, pipeline
from transformers.pipelines import ObjectDetectionPipeline

from transformers_grit import GritForCaptioning
from transformers_grit.model.network.detection_loss import loss_sums


def target(classes, boxes, attributes=None):
    labels = {"class_labels": torch.tensor(classes, dtype=torch.long), "boxes": torch.tensor(boxes).view(-1, 4)}
    return labels if attributes is None else labels | {"attributes": torch.tensor(attributes)}


@pytest.fixture
def inputs(tiny_processor, pictures):
    return tiny_processor(images=pictures, return_tensors="pt")


@torch.no_grad()
def test_a_picture_gets_the_same_result_in_any_batch(make_detector, tiny_processor, pictures, inputs):
    model = make_detector()
    together = model(**inputs)
    for row, picture in enumerate(pictures):
        alone = model(**tiny_processor(images=picture, return_tensors="pt"))
        torch.testing.assert_close(
            {k: v[row : row + 1] for k, v in together.items()}, dict(alone), atol=1e-4, rtol=1e-4
        )


def test_the_attribute_loss_covers_the_matched_queries_of_images_that_have_attributes():
    boxes = torch.tensor([[0.2, 0.2, 0.1, 0.1], [0.5, 0.5, 0.2, 0.2], [0.8, 0.8, 0.1, 0.1]]).expand(1, 2, 3, 4)
    attribute_logits = torch.randn(2, 3, 2, generator=torch.Generator().manual_seed(0))
    targets = [target([0, 1], boxes[0, 0, [2, 0]].tolist(), [[1.0, 0], [0, 0]]), target([1], boxes[0, 0, 1].tolist())]
    sums = loss_sums(torch.zeros(1, 2, 3, 2), boxes, attribute_logits, targets)
    first = attribute_logits[0]
    torch.testing.assert_close(sums["loss_attribute_present"], -F.logsigmoid(first[2, 0]))
    torch.testing.assert_close(sums["loss_attribute_absent"], -F.logsigmoid(-first[[2, 0, 0], [1, 0, 1]]).sum())
    assert sums["loss_bbox"] == 0


@pytest.mark.parametrize("autocast", [False, True])
def test_all_but_the_reference_points_learn_even_from_empty_and_crowded_images(make_detector, inputs, autocast):
    model = make_detector().train()
    empty, crowded = target([], []), target([1] * 9, [[0.5, 0.5, 0.1 * size, 0.2] for size in range(1, 10)])
    for labels in ([empty] * 4, [empty, crowded, empty, target([2], [0.3, 0.3, 0.2, 0.2], [[1.0, 0]])]):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model(**inputs, labels=labels).loss
        loss.backward()
        assert loss.isfinite()
        unreached = {name.split(".")[2] for name, parameter in model.named_parameters() if parameter.grad is None}
        assert unreached == {"reference_points"}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([target([3], [0.5] * 4)] * 4, r"outside 0\.\.2"),
        ([target([0], [10.0, 10, 50, 50])] * 4, r"centre and size in 0\.\.1"),
        ([target([0], [0.5] * 4)], "4 images, but labels for 1"),
    ],
)
def test_wrong_labels_are_named(make_detector, inputs, labels, message):
    with pytest.raises(ValueError, match=message):
        make_detector()(**inputs, labels=labels)


def test_post_processing(tiny_processor):
    outputs = {
        "logits": torch.tensor([[[2.0, -9, 1], [-9, 3, -9]]]),
        "pred_boxes": torch.tensor([[[0.5, 0.5, 0.5, 0.2], [0.9, 0.1, 0.4, 0.4]]]),
    }
    [found] = tiny_processor.image_processor.post_process_object_detection(outputs, 0.5, [(100, 200)])
    assert found["labels"].tolist() == [1, 0, 2]
    torch.testing.assert_close(found["scores"], torch.tensor([3.0, 2, 1]).sigmoid())
    torch.testing.assert_close(
        found["boxes"], torch.tensor([[140.0, 0, 200, 30], [50, 40, 150, 60], [50, 40, 150, 60]])
    )


@torch.no_grad()
def test_a_captioner_starts_from_a_detectors_folder(detector_folder, make_detector, inputs, caplog, tmp_path):
    with caplog.at_level(logging.WARNING):
        captioner = GritForCaptioning.from_pretrained(detector_folder)
    assert "takes its backbone and region network from the detector" in caplog.text
    regions = captioner.get_visual_features(**inputs).regions
    torch.testing.assert_close(regions, make_detector()(**inputs).last_hidden_state)
    assert captioner.generate(**inputs, return_dict_in_generate=True).sequences_scores.isfinite().all()
    captioner.save_pretrained(tmp_path)
    assert list(json.loads((tmp_path / "config.json").read_text())["custom_pipelines"]) == ["image-to-text"]


def test_the_pipeline_with_and_without_the_package(detector_folder, pictures, tmp_path):
    detector = pipeline("object-detection", model=str(detector_folder))
    options = {"threshold": 0.0, "top_k": 4, "attribute_threshold": 0.0}
    together = detector(pictures, batch_size=3, **options)
    for picture, objects in zip(pictures, together, strict=True):
        assert len(objects) == 4
        assert objects == [
            found | {"score": pytest.approx(found["score"], abs=1e-4)} for found in detector(picture, **options)
        ]
        assert all(
            found["box"]["xmax"] <= picture.width and found["box"]["ymax"] <= picture.height for found in objects
        )
        assert sorted(objects[0]["attributes"]) == ["tall", "wide"]

    pictures[0].save(tmp_path / "photo.png")
    script = (
        "import json, sys; sys.modules['transformers_grit'] = None; from transformers import pipeline\n"
        "detector = pipeline('object-detection', model=sys.argv[1], trust_remote_code=True)\n"
        f"print(json.dumps(detector(sys.argv[2], **{options})))"
    )
    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")}
    command = [sys.executable, "-c", script, detector_folder, tmp_path / "photo.png"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert [found["box"] for found in json.loads(result.stdout)] == [found["box"] for found in together[0]]


def test_other_detectors_keep_transformers_pipeline():
    backbone = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    config = DetrConfig(backbone_config=backbone, d_model=16, encoder_layers=1, decoder_layers=1)
    detector = pipeline("object-detection", model=DetrForObjectDetection(config), image_processor=DetrImageProcessor())
    assert type(detector) is ObjectDetectionPipeline
