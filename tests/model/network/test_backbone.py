"""Library backbones in the place of Swin."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
BACKBONES = {
    "timm-cnn": {"model_type": "timm_backbone", "backbone": "test_resnet", "out_indices": [2, 3, 4]},
    "timm-vit": {"model_type": "timm_backbone", "backbone": "test_vit"},
    "timm-swin": {"model_type": "timm_backbone", "backbone": "swin_tiny_patch4_window7_224", "out_indices": [0, 1]},
    "resnet": {
        "model_type": "resnet",
        "embedding_size": 8,
        "hidden_sizes": [8, 16, 24],
        "depths": [1, 1, 1],
        "out_indices": [2, 3],
    },
    "swin": {
        "model_type": "swin",
        "embed_dim": 8,
        "depths": [2, 2],
        "num_heads": [1, 2],
        "window_size": 4,
        "drop_path_rate": 0.0,
        "out_indices": [1, 2],
    },
    "dinov2": {"model_type": "dinov2", **VIT},
    "vit": {"model_type": "vit", "intermediate_size": 16, **VIT},
}
NEVER_READ = ("box_heads", "reference_points", "mask_token", "swin.layernorm")
IDS = torch.tensor([[2, 5, 6, 3], [2, 7, 8, 3]])


@pytest.fixture(scope="module", params=BACKBONES)
def model(request, make_model):
    return make_model(backbone_config=AutoConfig.for_model(**BACKBONES[request.param]), hidden_size=64)


@pytest.mark.parametrize("size", [(37, 75), (5, 3)])
@torch.no_grad()
def test_any_picture_size_gives_levels_from_fine_to_coarse(model, size):
    pixels = torch.randn(2, 3, *size)
    levels = model.extractor.backbone(pixels)
    assert [level.shape[1] for level in levels] == model.extractor.backbone.channels
    widths = [level.shape[3] for level in levels]
    assert widths == sorted(widths, reverse=True)
    assert model(pixels, input_ids=IDS).logits.isfinite().all()


def test_gradients_reach_the_whole_backbone(model):
    model(torch.randn(2, 3, 37, 75), labels=IDS).loss.backward()
    unreached = [name for name, parameter in model.named_parameters() if parameter.grad is None]
    assert [name for name in unreached if not any(part in name for part in NEVER_READ)] == []


@torch.no_grad()
def test_saving_and_loading_twice_changes_nothing(model, tmp_path):
    loaded = model
    for folder in (tmp_path / "first", tmp_path / "second"):
        loaded.save_pretrained(folder)
        loaded, report = AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values())
    torch.testing.assert_close(dict(loaded.named_buffers()), dict(model.named_buffers()))
    pixels = torch.randn(2, 3, 37, 75)
    expected = model(pixels, input_ids=IDS).logits
    torch.testing.assert_close(loaded(pixels, input_ids=IDS).logits, expected)
    half = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.bfloat16)
    torch.testing.assert_close(half(pixels, input_ids=IDS).logits.float(), expected, atol=0.3, rtol=0)


@torch.no_grad()
def test_a_map_as_high_as_its_channels_is_not_mistaken(make_model):
    config = AutoConfig.for_model(**BACKBONES["timm-swin"] | {"out_indices": [0]})
    backbone = make_model(backbone_config=config, pyramid_scales=[1]).extractor.backbone
    assert backbone(torch.randn(1, 3, 384, 8))[0].shape == (1, 96, 96, 2)


@pytest.mark.parametrize(("fusion", "sides"), [("parallel", [12, 6, 3, 2]), ("grid_only", [2])])
def test_a_plain_vit_gets_a_pyramid(make_model, fusion, sides):
    model = make_model(backbone_config=AutoConfig.for_model(**BACKBONES["vit"]), fusion=fusion)
    assert [level.shape[-1] for level in model.extractor.backbone(torch.randn(1, 3, 16, 41))] == sides


@pytest.mark.parametrize("model_type", ["bert", "vit_mae"])
def test_other_models_are_refused(make_model, model_type):
    with pytest.raises(ValueError, match="neither a transformers backbone nor a plain ViT"):
        make_model(backbone_config=AutoConfig.for_model(model_type))
