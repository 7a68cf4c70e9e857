"""Each fusion, and the grid network, against its formula written out with PyTorch's own attention module."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from transformers_grit.model.configuration_grit import FUSIONS
from transformers_grit.model.network.fusion import GritVisualFeatures

MASK = torch.tensor([[True] * 5, [True, True, True, False, False]])


def randomised(module):
    for parameter in module.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return module


def attend(block, queries, features, mask=None, slot=None):
    attention = nn.MultiheadAttention(32, 2, batch_first=True, add_bias_kv=slot is not None)
    projections = (block.q_proj, block.k_proj, block.v_proj)
    attention.in_proj_weight.data = torch.cat([projection.weight for projection in projections])
    attention.in_proj_bias.data = torch.cat([projection.bias for projection in projections])
    attention.out_proj = block.o_proj
    if slot is not None:
        attention.bias_k.data, attention.bias_v.data = slot
    return attention(queries, features, features, key_padding_mask=None if mask is None else ~mask)[0]


def norm(layer, states):
    return F.layer_norm(states, (32,), layer.weight, layer.bias, eps=1e-5)


def formula(name, fusion, x, grid, regions):
    both = torch.cat([grid, regions], 1), torch.cat([MASK, torch.ones(2, 3, dtype=torch.bool)], 1)
    sets = {"grid": (grid, MASK), "regions": (regions,), "both": both}

    def branch(key, states):
        return attend(fusion.attentions[key], states, *sets[key])

    def block(key, states):
        return norm(fusion.norms[key], states + branch(key, states))

    if name == "parallel":
        e1, e2 = block("grid", x), block("regions", x)
        g1, g2 = (fusion.gate(torch.cat([x, e], -1)).sigmoid() for e in (e1, e2))
        return (g1 * e1 + g2 * e2) / 2**0.5
    if name == "parallel_paper":
        a1, a2 = branch("grid", x), branch("regions", x)
        c1 = fusion.gates["grid"](torch.cat([a1, x], -1)).sigmoid()
        c2 = fusion.gates["regions"](torch.cat([a2, x], -1)).sigmoid()
        return norm(fusion.norm, x + c1 * a1 + c2 * a2)
    if name == "sequential_grid_first":
        return block("regions", block("grid", x))
    if name == "sequential_regions_first":
        return block("grid", block("regions", x))
    return block({"concatenated": "both", "grid_only": "grid", "regions_only": "regions"}[name], x)


@pytest.mark.parametrize("name", FUSIONS)
@torch.no_grad()
def test_fusion(make_model, name):
    fusion = randomised(make_model(fusion=name).caption_generator.layers[0].fusion)
    x, grid, regions = torch.randn(2, 4, 32), torch.randn(2, 5, 32), torch.randn(2, 3, 32)
    fused, _ = fusion(x, fusion.project(GritVisualFeatures(grid, MASK, regions)))
    torch.testing.assert_close(fused, formula(name, fusion, x, grid, regions), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("class_token", [False, True])
@pytest.mark.parametrize("slots", [0, 1])
@torch.no_grad()
def test_grid_network(make_model, class_token, slots):
    network = randomised(make_model(grid_class_token=class_token, grid_memory_slots=slots).grid_network)
    cells, mask, (layer,) = torch.randn(2, 5, 64), MASK, network.layers
    x = norm(network.input_norm, network.input_proj(cells).relu())
    if class_token:
        x, mask = torch.cat([network.class_token.repeat(2, 1, 1), x], 1), torch.cat([MASK[:, :1], MASK], 1)
    slot = (layer.memory_keys * 4, layer.memory_values) if slots else None  # 4 is the root of the head width
    x = norm(layer.self_attention_norm, x + attend(layer.self_attention, x, x, mask, slot))
    x = norm(layer.feed_forward.norm, x + layer.feed_forward.fc2(layer.feed_forward.fc1(x).relu()))
    torch.testing.assert_close(network(cells, MASK), (x, mask), atol=1e-4, rtol=1e-4)


def test_features_of_another_kind_of_model_are_refused(make_model):
    features = GritVisualFeatures(torch.randn(1, 5, 32), None, None)
    with pytest.raises(ValueError, match="attends to regions"):
        make_model().generate(visual_features=features)
