"""The steps that change a trained model before it is bundled."""

import pytest
import torch
from averaging import average
from lengthening import lengthen

from transformers_grit.data import CaptionCollator, load_split
from transformers_grit.hub.loading import load_captioner

ON_VIT = {
    "backbone_config": {"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
}


@pytest.mark.parametrize("configs", [({}, {}), (ON_VIT | {"backbone_class_token": True}, ON_VIT)])
def test_averaging(make_model, tmp_path, configs):
    model, other = (make_model(seed, **config) for seed, config in enumerate(configs))
    for parameter in model.grid_network.parameters():
        torch.nn.init.normal_(parameter)
    other.save_pretrained(tmp_path)
    mean = {name: (value + other.state_dict().get(name, 0)) / 2 for name, value in model.state_dict().items()}
    average(model, None, [tmp_path])
    torch.testing.assert_close(model.state_dict(), mean)


def test_unlike_models_are_not_averaged(make_model, tmp_path):
    make_model(grid_class_token=True).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"Not every model has grid_network\.class_token"):
        average(make_model(), None, [tmp_path])


@torch.no_grad()
def test_lengthening_lowers_early_ends_and_nothing_else(tiny_folder, colour_data):
    model, processor = load_captioner(str(tiny_folder), "cpu")
    batch = CaptionCollator(processor)([load_split(colour_data[0], "train")[0]])
    before = model(**batch).logits
    lengthen(model, processor, [colour_data[0]], by=1, to=3)
    change, eos = (model(**batch).logits - before)[0, :4], model.config.eos_token_id
    assert change[:, eos].tolist() == pytest.approx([-3, -2, -1, 0], abs=0.4)
    assert change.index_fill(1, torch.tensor(eos), 0).abs().max() < 1e-5
