"""The detector's loss: Hungarian matching, then focal, L1, GIoU and attribute terms.

Transformers' Deformable DETR loss has no attribute term, and can't give the sums that make an update independent of
how its batch is split.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss
from transformers.utils import is_scipy_available

# One image's `class_labels` (n,), `boxes` (n, 4) as centre and size in 0..1, and perhaps `attributes` (n, attributes).
Target = Mapping[str, Tensor]

FOCAL_ALPHA = 0.25
FOCAL_GAMMA = 2
TERM_WEIGHTS = {"loss_ce": 2.0, "loss_bbox": 5.0, "loss_giou": 2.0}
ATTRIBUTE_TERMS = ("loss_attribute_present", "loss_attribute_absent")


def _suffixes(num_heads: int) -> list[str]:
    return [*(f"_{head}" for head in range(num_heads - 1)), ""]


def loss_weights(num_heads: int, attribute_weight: float | None) -> dict[str, float]:
    weights = {name + suffix: weight for suffix in _suffixes(num_heads) for name, weight in TERM_WEIGHTS.items()}
    return weights if attribute_weight is None else weights | dict.fromkeys(ATTRIBUTE_TERMS, attribute_weight)


def loss_counts(targets: Sequence[Target], names: Sequence[str]) -> dict[str, float]:
    """What each term's sum is divided by: the boxes, or the attributes that they have or lack."""
    attributes = [target["attributes"] for target in targets if "attributes" in target]
    present = sum(float(labels.sum()) for labels in attributes)
    of_attributes = dict(zip(ATTRIBUTE_TERMS, (present, sum(map(torch.numel, attributes)) - present), strict=True))
    return {name: of_attributes.get(name, sum(len(target["boxes"]) for target in targets)) for name in names}


def _giou(first: Tensor, second: Tensor) -> Tensor:
    return generalized_box_iou(box_convert(first, "cxcywh", "xyxy"), box_convert(second, "cxcywh", "xyxy"))


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, target: Target) -> tuple[Tensor, Tensor]:
    """One image's cheapest assignment for each head: the queries and their targets, each (heads, matches)."""
    if is_scipy_available():
        from scipy.optimize import linear_sum_assignment
    else:
        raise ImportError("The detection loss needs scipy: pip install scipy.")
    probability = logits[..., target["class_labels"]].flatten(0, 1).sigmoid()
    found = FOCAL_ALPHA * (1 - probability) ** FOCAL_GAMMA * -(probability + 1e-8).log()
    missed = (1 - FOCAL_ALPHA) * probability**FOCAL_GAMMA * -(1 - probability + 1e-8).log()
    costs = (
        TERM_WEIGHTS["loss_ce"] * (found - missed)
        + TERM_WEIGHTS["loss_bbox"] * torch.cdist(boxes.flatten(0, 1), target["boxes"], p=1)
        - TERM_WEIGHTS["loss_giou"] * _giou(boxes.flatten(0, 1), target["boxes"])
    )
    # A diverged model must come out as a non-finite loss, not as an error from inside scipy.
    costs = costs.nan_to_num(0, 0, 0).unflatten(0, logits.shape[:2]).cpu()
    pairs = torch.stack([torch.stack([*map(torch.from_numpy, linear_sum_assignment(cost))]) for cost in costs], dim=1)
    queries, targets = pairs.to(logits.device)
    return queries, targets


def loss_sums(
    logits: Tensor, boxes: Tensor, attribute_logits: Tensor | None, targets: Sequence[Target]
) -> dict[str, Tensor]:
    """Every term, unweighted and summed over the batch.

    Args:
        logits: (heads, batch, queries, classes)
        boxes: (heads, batch, queries, 4)
        attribute_logits: (batch, queries, attributes), of the last head.
    """
    logits, boxes = logits.float(), boxes.float()
    heads = torch.arange(len(logits), device=logits.device)[:, None]
    classes = torch.zeros_like(logits)
    images, queries, wanted, attributes = [], [], [], []
    for image, target in enumerate(targets):
        matched_queries, matched = match(logits[:, image], boxes[:, image], target)
        classes[heads, image, matched_queries, target["class_labels"][matched]] = 1
        images.append(torch.full_like(matched, image))
        queries.append(matched_queries)
        wanted.append(target["boxes"][matched])
        if attribute_logits is not None and "attributes" in target:
            attributes.append((attribute_logits[image, matched_queries[-1]], target["attributes"][matched[-1]]))
    predicted, true = boxes[heads, torch.cat(images, 1), torch.cat(queries, 1)], torch.cat(wanted, 1)
    per_head = {
        "loss_ce": sigmoid_focal_loss(logits, classes, FOCAL_ALPHA, FOCAL_GAMMA).sum((1, 2, 3)),
        "loss_bbox": (predicted - true).abs().sum((1, 2)),
        "loss_giou": generalized_box_iou_loss(*(box_convert(b, "cxcywh", "xyxy") for b in (predicted, true))).sum(1),
    }
    sums = {
        name + suffix: values[head]
        for head, suffix in enumerate(_suffixes(len(logits)))
        for name, values in per_head.items()
    }
    return sums if attribute_logits is None else sums | _attribute_sums(attribute_logits, attributes)


def _attribute_sums(all_logits: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    # An empty slice keeps the head in the graph when no image has attributes, as DDP requires.
    logits = torch.cat([all_logits[0, :0], *(logits for logits, _ in pairs)]).float()
    labels = torch.cat([logits.new_empty(0, logits.shape[1]), *(labels.float() for _, labels in pairs)])
    losses = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return dict(zip(ATTRIBUTE_TERMS, ((losses * labels).sum(), (losses * (1 - labels)).sum()), strict=True))
