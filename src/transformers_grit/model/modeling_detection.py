"""GRIT's detector as a transformers model. Its `extractor` is the captioner's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.utils import ModelOutput, can_return_tuple

from .configuration_grit import GritConfig
from .modeling_base import GritPreTrainedModel, LinearStart
from .network.detection_loss import Target, loss_counts, loss_sums, loss_weights
from .network.extractor import GritExtractor
from .network.region_network import GritBoxHead, RegionStates

if TYPE_CHECKING:  # transformers copies the files that it finds by following a model's imports
    from .modeling_features import GritModel  # noqa: F401
    from .pipelines.detection import GritDetectionPipeline  # noqa: F401

CLASS_HEAD_STD = 0.02
# Classes start out as unlikely as this, so that the many wrong ones don't swamp the first updates.
PRIOR_PROBABILITY = 0.01


@dataclass
class GritDetectionOutput(ModelOutput):
    """
    Args:
        loss: The weighted sum of `loss_dict`.
        loss_dict: The unweighted terms. Those ending in a number belong to the earlier heads.
        logits: (batch, queries, classes), each for a sigmoid of its own; there is no background class.
        pred_boxes: (batch, queries, 4), centre and size in 0..1 of the unpadded image.
        attribute_logits: (batch, queries, attributes), from a model with `config.attributes`.
        last_hidden_state: (batch, queries, width), the region features.
    """

    loss: Tensor | None = None
    loss_dict: dict[str, Tensor] | None = None
    logits: Tensor | None = None
    pred_boxes: Tensor | None = None
    attribute_logits: Tensor | None = None
    last_hidden_state: Tensor | None = None


class Predictions(NamedTuple):
    logits: Tensor  # (heads, batch, queries, classes)
    boxes: Tensor  # (heads, batch, queries, 4)
    attribute_logits: Tensor | None  # (batch, queries, attributes)


class GritAttributeHead(nn.Module):
    """The paper's attribute prediction: an MLP on [region; its class's embedding] -> (batch, queries, attributes)."""

    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        self.class_embedding = nn.Embedding(config.num_labels, config.attribute_embed_dim)
        self.fc1 = nn.Linear(config.region_width + config.attribute_embed_dim, config.attribute_hidden_size)
        self.fc2 = nn.Linear(config.attribute_hidden_size, len(config.attributes or ()))

    def forward(self, regions: Tensor, class_logits: Tensor) -> Tensor:
        classes = self.class_embedding(class_logits.argmax(-1))
        return self.fc2(F.relu(self.fc1(torch.cat([regions, classes], dim=-1))))


class GritDetectionHeads(nn.Module):
    """What detection needs and captioning does not. The earlier box heads are the region network's."""

    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        self.class_heads = nn.ModuleList(
            nn.Linear(config.region_width, config.num_labels) for _ in range(config.region_layers + 1)
        )
        self.last_box_head = GritBoxHead(config.region_width)
        self.attribute_head = GritAttributeHead(config) if config.attributes else None


class GritForObjectDetection(GritPreTrainedModel):
    """The Deformable DETR whose last hidden states are GRIT's region features."""

    accepts_loss_kwargs = False
    input_modalities = ("image",)  # type: ignore[assignment]

    def __init__(self, config: GritConfig) -> None:
        config.check()
        if not config.uses_region_network:
            raise ValueError("A detector needs the region network, which fusion='grid_only' or a region_config omits.")
        super().__init__(config)
        self.extractor = GritExtractor(config)
        self.detection_heads = GritDetectionHeads(config)
        self.post_init()

    def _linear_starts(self) -> Iterator[tuple[nn.Module | None, LinearStart]]:
        yield from super()._linear_starts()
        bias = [math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY))] * self.config.num_labels
        yield from ((head, LinearStart(CLASS_HEAD_STD, bias)) for head in self.detection_heads.class_heads)

    @property
    def loss_weights(self) -> dict[str, float]:
        config = self.config
        return loss_weights(config.region_layers + 1, config.attribute_loss_weight if config.attributes else None)

    def predict(self, states: RegionStates, all_heads: bool) -> Predictions:
        """Head 0 reads the initial queries and head `i` reads layer `i`. Only a loss needs more than the last."""
        heads = self.detection_heads
        box_heads = [*self.extractor.get_submodule("region_network.box_heads").children(), heads.last_box_head]
        references = [states.boxes[0], *states.boxes]
        chosen = range(len(box_heads))[0 if all_heads else -1 :]
        logits = torch.stack([heads.class_heads[i](states.hidden_states[i]) for i in chosen])
        boxes = torch.stack([box_heads[i](states.hidden_states[i], references[i]) for i in chosen])
        if heads.attribute_head is None:
            return Predictions(logits, boxes, None)
        return Predictions(logits, boxes, heads.attribute_head(states.hidden_states[-1], logits[-1]))

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        labels: Sequence[Target] | None = None,
        **kwargs: Any,
    ) -> GritDetectionOutput:
        """
        Args:
            labels: For each image, `class_labels` (n,) and `boxes` (n, 4) like `pred_boxes`. An image whose objects
                have attributes also has `attributes` (n, attributes), of ones and zeros.
        """
        states = self.extractor.region_states(pixel_values, pixel_mask)
        predictions = self.predict(states, all_heads=labels is not None)
        loss = terms = None
        if labels is not None:
            self._check(labels, len(pixel_values))
            sums = loss_sums(*predictions, labels)
            counts = self._mean_over_processes(loss_counts(labels, list(sums)))
            terms = {name: total / max(counts[name], 1) for name, total in sums.items()}
            loss = torch.stack([weight * terms[name] for name, weight in self.loss_weights.items()]).sum()
        return GritDetectionOutput(
            loss=loss,
            loss_dict=terms,
            logits=predictions.logits[-1],
            pred_boxes=predictions.boxes[-1],
            attribute_logits=predictions.attribute_logits,
            last_hidden_state=states.hidden_states[-1],
        )

    def _check(self, labels: Sequence[Target], batch_size: int) -> None:
        if len(labels) != batch_size:
            raise ValueError(f"There are {batch_size} images, but labels for {len(labels)}.")
        for image, target in enumerate(labels):
            classes, boxes = target["class_labels"], target["boxes"]
            if boxes.shape != (len(classes), 4) or not ((boxes >= 0) & (boxes <= 1)).all():
                raise ValueError(f"Image {image} needs one box a class label, as centre and size in 0..1.")
            if not ((classes >= 0) & (classes < self.config.num_labels)).all():
                raise ValueError(f"Image {image} has a class label outside 0..{self.config.num_labels - 1}.")

    def _mean_over_processes(self, counts: dict[str, float]) -> dict[str, float]:
        if not (self.training and torch.distributed.is_available() and torch.distributed.is_initialized()):
            return counts
        totals = torch.tensor(list(counts.values()), dtype=torch.float32, device=self.device)
        torch.distributed.all_reduce(totals)
        return dict(zip(counts, (totals / torch.distributed.get_world_size()).tolist(), strict=True))
