"""Runs that began from a grit-mini without the backbone's class token."""

import copy

import pytest
import torch
from torch.distributed import checkpoint as sharded
from transformers import AutoConfig

from transformers_grit.hub.loading import load_captioner
from transformers_grit.training import train
from transformers_grit.training.old_checkpoints import weight_names
from transformers_grit.training.run_folder import StageFolder

VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}


@pytest.mark.parametrize("began_with_token", [False, True])
def test_a_run_outlives_the_model_it_began_from(
    make_model, tiny_processor, make_recipe, monkeypatch, began_with_token
):
    def bundled(token, digest):
        model = make_model(backbone_config=AutoConfig.for_model("dinov2", **VIT), backbone_class_token=token)
        model.name_or_path = f"assets/transformers-grit/default/{digest * 16}/grit-mini"
        return model

    def run(name, model):
        recipe = make_recipe(name, save_every=1, freeze="extractor", cache_features=True)
        return train(recipe, copy.deepcopy(model), copy.deepcopy(tiny_processor))

    def save_and_stop(folder, progress, save=StageFolder.save_checkpoint):
        save(folder, progress)
        raise InterruptedError

    earlier, later = bundled(began_with_token, "a"), bundled(True, "b")
    later.extractor.load_state_dict(earlier.extractor.state_dict())
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(StageFolder, "save_checkpoint", save_and_stop)
        run("upgraded", earlier)
    upgraded, whole = (load_captioner(str(folder))[0] for folder in (run("upgraded", later), run("whole", earlier)))
    assert upgraded.config.backbone_class_token is began_with_token
    torch.testing.assert_close(upgraded.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_fsdp_checkpoints_name_their_weights(tmp_path):
    state = {"lm_head.weight": torch.ones(2)}
    sharded.save({"model": state}, checkpoint_id=tmp_path / "shards/pytorch_model_fsdp_0")
    torch.save(state, tmp_path / "pytorch_model_fsdp.bin")
    assert list(weight_names(tmp_path / "shards")) == ["model.lm_head.weight"]
    assert list(weight_names(tmp_path)) == ["lm_head.weight"]
