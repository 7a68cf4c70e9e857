"""Our Swin against timm's, which differs only where a map is not a multiple of the window."""

import re

import pytest
import torch
from timm.models import SwinTransformer

from transformers_grit.hub.release_keys import SWIN_RULES, apply_rules


@pytest.mark.parametrize("path", [torch.enable_grad, torch.no_grad], ids=["plain", "CPU shortcuts"])
def test_it_agrees_with_timms_at_384_pixels(make_model, path):
    ours = make_model(swin_window_size=12).extractor.backbone
    timms = SwinTransformer(384, embed_dim=8, depths=(2, 2, 2, 2), num_heads=(1, 2, 2, 4), window_size=12).eval()
    for parameter in timms.parameters():
        parameter.data += torch.randn_like(parameter) / 5
    weights = timms.state_dict()
    for name, parameter in ours.named_parameters():
        if not name.startswith("stages.3.merge."):  # timm has no last merge, and counts the others as the next stage's
            key = re.sub(r"\d(?=\.downsample)", lambda stage: str(int(stage[0]) + 1), apply_rules(name, SWIN_RULES))
            parameter.data.copy_(weights[key])
    last = timms.layers[3].blocks[1]
    last.shift_size = (6, 6)  # timm does not shift a map of one window, and the release does
    last.attn_mask = last.get_attn_mask()

    pixels = torch.randn(1, 3, 384, 384)
    with path():
        expected = timms.forward_intermediates(pixels, indices=[1, 2, 3], intermediates_only=True)
        torch.testing.assert_close(ours(pixels)[:3], expected, atol=1e-3, rtol=1e-4)
