"""Each word of a caption, with its probability and the region that it stands for."""

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from ..network.fusion import GritVisualFeatures
from ..tokenization_grit import UNSPACED_SCRIPTS

CORNERS = ("xmin", "ymin", "xmax", "ymax")
WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]+")


class TokenEvidence(NamedTuple):
    """For every token after the first."""

    log_probs: Tensor  # (captions, tokens)
    attention: Tensor | None  # (captions, tokens, regions), the mean of heads and layers; None without regions


@torch.no_grad()
def token_evidence(model: Any, features: GritVisualFeatures, sequences: Tensor) -> TokenEvidence:
    """Reads finished captions once more. Each image has equally many consecutive `sequences`."""
    has_regions = features.regions is not None
    output = model(visual_features=features, input_ids=sequences[:, :-1], output_attentions=has_regions)
    log_probs = output.logits.float().log_softmax(-1).gather(-1, sequences[:, 1:, None])[..., 0]
    if not has_regions:
        return TokenEvidence(log_probs, None)
    weights = torch.stack(output.cross_attentions)[..., features.columns("regions")]
    # In the concatenated fusion, a head's weights sum to one only with those on the grid.
    return TokenEvidence(log_probs, F.normalize(weights, p=1, dim=-1, eps=1e-30).mean((0, 2)))


def pixel_corners(boxes: Tensor, width: int, height: int) -> Tensor:
    """Centres and sizes in 0..1 -> left, top, right and bottom in pixels"""
    centres, extents = boxes.float().chunk(2, dim=-1)
    corners = torch.cat([centres - extents / 2, centres + extents / 2], dim=-1).clamp(0, 1)
    return corners * corners.new_tensor([width, height] * 2)


def most_attended(corners: Tensor, attention: Tensor) -> Tensor:
    """Several regions on one object split its attention, so each also counts the others', as far as they overlap."""
    return (box_iou(corners, corners).nan_to_num().fill_diagonal_(1) @ attention).argmax()


def describe_words(
    tokenizer: Any, sequence: Tensor, evidence: TokenEvidence, corners: Tensor | None
) -> list[dict[str, Any]]:
    """The words of one caption, whose `evidence` has no first axis. A word of several tokens joins theirs."""
    ids, special = sequence.tolist(), set(tokenizer.all_special_ids)
    words = WORD.findall(tokenizer.decode(ids, skip_special_tokens=True))
    steps: list[list[int]] = [[] for _ in words]
    known = 0
    for step, token in enumerate(ids[1:]):
        if token not in special:
            written = min(len(WORD.findall(tokenizer.decode(ids[: step + 2], skip_special_tokens=True))), len(words))
            for index in range(min(known, written - 1), written) if written else ():
                steps[index].append(step)
            known = max(known, written)
    described = []
    for word, own in zip(words, steps, strict=True):
        box = None
        if evidence.attention is not None and corners is not None and evidence.attention[own].any():
            region = most_attended(corners, evidence.attention[own].sum(0))
            box = dict(zip(CORNERS, map(round, corners[region].tolist()), strict=True))
        described.append({"word": word, "probability": evidence.log_probs[own].sum().exp().item(), "box": box})
    return described
