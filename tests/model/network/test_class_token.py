"""A grid that also reads the backbone's class token."""

import pytest
import torch
from transformers import AutoConfig

from transformers_grit import GritConfig, GritForCaptioning
from transformers_grit.training.initial_model import initial_captioner
from transformers_grit.training.recipe import ModelOptions

SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
IDS = torch.tensor([[2, 5, 6, 3]])


@pytest.fixture(params=["dinov2", "dinov3_vit", "vit"])
def backbone_config(request):
    return AutoConfig.for_model(request.param, intermediate_size=16, **SHAPE)


@torch.no_grad()
def test_the_first_cell_is_the_librarys_own_token(make_model, backbone_config):
    model, pixels = make_model(backbone_config=backbone_config, backbone_class_token=True), torch.randn(2, 3, 64, 64)
    vit, outputs = model.extractor.backbone.model, []
    final_norm = vit.norm if backbone_config.model_type == "dinov3_vit" else vit.layernorm
    final_norm.register_forward_hook(lambda _, __, output: outputs.append(output))
    with_token = model.extractor(pixels)
    *_, all_tokens = (output for output in outputs if output.ndim == 3)
    torch.testing.assert_close(with_token.grid[:, 0], all_tokens[:, 0])
    model.config.backbone_class_token = False
    torch.testing.assert_close(with_token._replace(grid=with_token.grid[:, 1:]), model.extractor(pixels))


@pytest.mark.parametrize("fusion", ["parallel", "grid_only"])
@torch.no_grad()
def test_it_changes_the_words_and_a_batch_does_not(
    make_model, backbone_config, tiny_processor, pictures, tmp_path, fusion
):
    model = make_model(backbone_config=backbone_config, backbone_class_token=True, fusion=fusion)
    inputs = tiny_processor(images=pictures, return_tensors="pt")
    unread = model(**inputs, input_ids=IDS.expand(4, -1)).logits
    torch.nn.init.normal_(model.grid_network.token_proj.weight)
    model.save_pretrained(tmp_path)
    together = GritForCaptioning.from_pretrained(tmp_path)(**inputs, input_ids=IDS.expand(4, -1)).logits
    assert not torch.allclose(together, unread, atol=1e-3)
    alone = [model(**tiny_processor(images=p, return_tensors="pt"), input_ids=IDS).logits for p in pictures]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)


def test_it_trains_on_a_padded_batch(make_model, backbone_config, tiny_processor, pictures):
    model = make_model(backbone_config=backbone_config, backbone_class_token=True).train()
    model(**tiny_processor(images=pictures, return_tensors="pt"), labels=IDS.expand(4, -1)).loss.backward()
    assert model.grid_network.token_proj.weight.grad.any()


@torch.no_grad()
def test_a_captioner_that_gains_it_starts_as_it_was(make_model, backbone_config, tiny_processor, tmp_path):
    model, pixels = make_model(backbone_config=backbone_config), torch.randn(1, 3, 64, 64)
    model.save_pretrained(tmp_path)
    tiny_processor.save_pretrained(tmp_path)
    gained, _ = initial_captioner(ModelOptions(pretrained=tmp_path, config={"backbone_class_token": True}))
    assert gained.grid_network.token_proj is not None
    torch.testing.assert_close(gained.eval()(pixels, input_ids=IDS).logits, model(pixels, input_ids=IDS).logits)


def test_a_backbone_without_one_is_refused(make_model):
    with pytest.raises(ValueError, match="Swin has no class token"):
        GritConfig(backbone_class_token=True)
    resnet = AutoConfig.for_model("resnet", embedding_size=8, hidden_sizes=[8], depths=[1])
    with pytest.raises(ValueError, match="not a 'resnet'"):
        make_model(backbone_config=resnet, backbone_class_token=True)
