"""Transformers' detectors in the place of the region network."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForObjectDetection, pipeline

from transformers_grit import GritConfig, GritForCaptioning, GritForObjectDetection

RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 8, 8], "depths": [1, 1, 1]}
SHAPE = {"d_model": 64, "num_queries": 9, "num_labels": 5, "encoder_layers": 1, "decoder_layers": 2}
SHAPE |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "backbone_config": RESNET | {"out_indices": [1, 2, 3]}}
RT_DETR = {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 64, "decoder_in_channels": [64] * 3}
FAMILIES = {"detr": {}, "deformable_detr": {}, "rt_detr": RT_DETR | {"feat_strides": [4, 8, 16]}}
PIXELS = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
IDS = torch.tensor([[2, 5, 6, 3]] * 2)


@pytest.fixture(scope="module", params=FAMILIES)
def detector(request):
    torch.manual_seed(0)
    detector = AutoModelForObjectDetection.from_config(
        AutoConfig.for_model(request.param, **SHAPE, **FAMILIES[request.param])
    )
    for parameter in detector.parameters():
        parameter.data += torch.randn_like(parameter) / 10  # its heads start out blind to the image
    return detector.eval()


@pytest.fixture(scope="module")
def model(make_model, detector):
    model = make_model(region_config=detector.config.to_dict(), num_queries=4)
    model.extractor.region_network.model.load_state_dict(detector.state_dict())
    return model


@torch.no_grad()
def test_the_regions_are_the_detectors_most_confident_queries(model, detector):
    features, (boxes, probabilities) = model.extractor.features_and_detections(PIXELS)
    output = detector(PIXELS)
    expected = output.logits.softmax(-1)[..., :5] if detector.config.model_type == "detr" else output.logits.sigmoid()
    for image in range(2):
        kept = expected[image].amax(-1).topk(4).indices
        torch.testing.assert_close(probabilities[image], expected[image, kept])
        torch.testing.assert_close(boxes[image], output.pred_boxes[image, kept])
        torch.testing.assert_close(features.regions[image], output.last_hidden_state[image, kept])
    assert model.get_visual_features(PIXELS).regions.shape == (2, 4, 32)


@torch.no_grad()
def test_a_detector_with_fewer_queries_keeps_all(make_model, detector):
    assert make_model(region_config=detector.config, num_queries=150).extractor(PIXELS).regions.shape == (2, 9, 64)


@torch.no_grad()
def test_saving_and_loading_twice_changes_nothing(model, tmp_path):
    loaded = model
    for folder in (tmp_path / "first", tmp_path / "second"):
        loaded.save_pretrained(folder)
        loaded, report = GritForCaptioning.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    torch.testing.assert_close(loaded(PIXELS, input_ids=IDS).logits, model(PIXELS, input_ids=IDS).logits)


def test_words_get_the_detectors_boxes_alone_and_in_a_batch(model, tiny_processor, pictures):
    options = {"min_new_tokens": 3, "max_new_tokens": 3, "output_words": True, "device": "cpu"}
    captioner = pipeline("image-to-text", model=model, processor=tiny_processor, **options)
    photos = [pictures[0], pictures[0].resize((64, 96)), pictures[3]]
    for photo, [caption] in zip(photos, captioner(photos, batch_size=3), strict=True):
        boxes = [word["box"] for word in caption["words"]]
        assert all(boxes) and boxes == [word["box"] for word in captioner(photo)[0]["words"]]


def test_a_padded_batch_trains_the_detector(make_model, detector):
    model, mask = make_model(region_config=detector.config).train(), torch.ones(2, 64, 96, dtype=torch.long)
    mask[1, :, 50:] = 0
    model(PIXELS, mask, labels=IDS).loss.backward()
    assert all(p.grad is not None for p in model.extractor.region_network.model.model.decoder.layers.parameters())


def test_what_can_not_work_is_refused(make_model):
    detr = AutoConfig.for_model("detr", **SHAPE)
    with pytest.raises(ValueError, match="DETR family, not a 'bert'"):
        make_model(region_config=AutoConfig.for_model("bert"))
    with pytest.raises(ValueError, match="can't be 'regions_only'"):
        GritConfig(region_config=detr, fusion="regions_only")
    with pytest.raises(ValueError, match="num_queries must be at least 1"):
        GritConfig(region_config=detr, num_queries=0)
    with pytest.raises(ValueError, match="a region_config omits"):
        GritForObjectDetection(GritConfig(region_config=detr))
