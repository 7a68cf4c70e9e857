import shutil

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForImageClassification

from transformers_grit import GritForCaptioning
from transformers_grit.hub.backbones import captioner_from_backbone
from transformers_grit.model.network.swin import GritSwin

SMALL = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "vocab_size": 10,
    "num_queries": 2,
    "region_layers": 1,
    "grid_layers": 1,
    "num_hidden_layers": 1,
}
SWIN = {"img_size": 128, "embed_dim": 8, "depths": [2, 2, 2, 2], "num_heads": [1, 2, 2, 4], "window_size": 4}
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
CLASSIFIERS = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 24], "depths": [1, 1, 1, 1]},
    "convnext": {"hidden_sizes": [8, 8, 16, 24], "depths": [1, 1, 1, 1]},
    "swin": {"embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1], "window_size": 2},
    "dinov2": VIT,
    "vit": VIT | {"intermediate_size": 16},
}


def perturbed(model):
    """No weight keeps a value that a new model would have too."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def save_timm(folder, architecture, **arguments):
    model = perturbed(timm.create_model(architecture, **arguments))
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def save_classifier(folder, model_type, dtype=torch.float32):
    config = AutoConfig.for_model(model_type, **CLASSIFIERS[model_type])
    model = perturbed(AutoModelForImageClassification.from_config(config)).to(dtype)
    model.save_pretrained(folder)
    return model


def require_download(repository):
    try:
        huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:
        pytest.skip(f"{repository} can't be downloaded: {error!r}")


@torch.no_grad()
def test_a_timm_swin_is_loaded_into_our_own(tmp_path):
    swin = save_timm(tmp_path, "swin_tiny_patch4_window7_224", always_partition=True, strict_img_size=False, **SWIN)
    model = captioner_from_backbone(tmp_path, swin_drop_path=0.1, **SMALL).eval()
    assert isinstance(model.extractor.backbone, GritSwin)
    assert (model.config.swin_window_size, model.config.swin_drop_path) == (4, 0.1)
    pixels = torch.randn(1, 3, 128, 256)
    *levels, extra = model.extractor.backbone(pixels)
    expected = swin.forward_intermediates(pixels, indices=3, intermediates_only=True)
    torch.testing.assert_close(levels, expected, atol=1e-4, rtol=1e-4)
    assert extra.shape == (1, 64, 2, 4)


@pytest.mark.parametrize(
    ("arguments", "fields", "message"),
    [
        ({"mlp_ratio": 2}, {}, r"other shapes: .*layers\.0\.blocks\.0\.mlp\.fc1\.weight"),
        ({"qkv_bias": False}, {}, r"anew: layers\.0\.blocks\.0\.attn\.qkv\.bias"),
        ({}, {"swin_depths": [2, 2, 2, 1]}, r"left out: layers\.3\.blocks\.1\."),
    ],
)
def test_swin_weights_that_do_not_fit_are_named(tmp_path, arguments, fields, message):
    save_timm(tmp_path, "swin_tiny_patch4_window7_224", **SWIN, **arguments)
    with pytest.raises(ValueError, match=message):
        captioner_from_backbone(tmp_path, **SMALL, **fields)


@pytest.mark.parametrize(
    ("architecture", "num_maps"), [("test_resnet", 3), ("test_convnext", 3), ("test_efficientnet", 3), ("test_vit", 1)]
)
@torch.no_grad()
def test_other_timm_models_keep_their_features_and_outlive_their_folder(tmp_path, architecture, num_maps):
    source = save_timm(tmp_path / "timm", architecture)
    captioner_from_backbone(tmp_path / "timm", **SMALL).save_pretrained(tmp_path / "grit")
    shutil.rmtree(tmp_path / "timm")
    backbone = GritForCaptioning.from_pretrained(tmp_path / "grit").extractor.backbone
    pixels = torch.randn(1, 3, 160, 160)
    expected = source.forward_intermediates(pixels, indices=num_maps, intermediates_only=True)
    torch.testing.assert_close(list(backbone.model(pixels).feature_maps), expected)


@pytest.mark.parametrize("model_type", CLASSIFIERS)
def test_a_transformers_classifier_gives_all_but_its_head(tmp_path, model_type):
    source = save_classifier(tmp_path, model_type, torch.bfloat16)
    model = captioner_from_backbone(tmp_path, **SMALL)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
    loaded = {key.removeprefix("swin."): value for key, value in model.extractor.backbone.model.named_parameters()}
    for key, value in source.base_model.named_parameters():
        if (model_type, key.split(".")[0]) != ("convnext", "layernorm"):
            assert torch.equal(loaded[key], value.float()), key
    assert len(model.extractor.backbone.channels) == (4 if "patch_size" in CLASSIFIERS[model_type] else 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("dinov2.layernorm.bias"), r"anew: layernorm\.bias"),
        (lambda weights: weights.update({"dinov2.adapter": torch.ones(1)}), r"left out: .*adapter"),
        (lambda weights: weights.update({"dinov2.layernorm.bias": torch.ones(1)}), r"shapes: layernorm\.bias"),
    ],
)
def test_transformers_weights_that_do_not_fit_are_named(tmp_path, change, message):
    save_classifier(tmp_path, "dinov2")
    weights = {key: value.clone() for key, value in load_file(tmp_path / "model.safetensors").items()}
    change(weights)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(ValueError, match=message):
        captioner_from_backbone(tmp_path, **SMALL)


def test_wrong_names_are_explained(tmp_path):
    with pytest.raises(ValueError, match="'resnet19' is not a timm model"):
        captioner_from_backbone("resnet19")
    with pytest.raises(ValueError, match="no_such_tag"):
        captioner_from_backbone("timm/resnet18.no_such_tag")
    with pytest.raises(ValueError, match="no field hiden_size"):
        captioner_from_backbone("resnet18", hiden_size=32)
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="'bert' model is neither"):
        captioner_from_backbone(tmp_path)


@torch.no_grad()
def test_resnet18_from_the_hub():
    require_download("timm/resnet18.a1_in1k")
    model = captioner_from_backbone("timm/resnet18.a1_in1k", **SMALL).eval()
    assert model.extractor.backbone.channels == [128, 256, 512]
    pixels = torch.randn(1, 3, 64, 96)
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().forward_features(pixels)
    torch.testing.assert_close(model.extractor.backbone(pixels)[-1], expected)


@torch.no_grad()
def test_dinov2_from_the_hub():
    require_download("facebook/dinov2-small")
    model = captioner_from_backbone("facebook/dinov2-small", fusion="grid_only", pyramid_scales=[1], **SMALL).eval()
    assert model.config.backbone_config.out_indices == [-1]
    pixels = torch.randn(1, 3, 28, 42)
    expected = AutoModel.from_pretrained("facebook/dinov2-small")(pixels).last_hidden_state[:, 1:]
    torch.testing.assert_close(model.extractor(pixels).grid, expected)
