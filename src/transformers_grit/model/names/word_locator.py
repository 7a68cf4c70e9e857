"""Links a caption's words to a detector's regions, or to none."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..configuration_grit import GritConfig
from ..network.region_detector import GritDetections

# A thing that the detector has no class for is taken for something else. Such a region is sure and large, and the
# thing's name fits the photo better than the detector's by this logit.
MISTAKEN_CONFIDENCE = 0.5
MISTAKEN_AREA = 0.05
MISTAKEN_MARGIN = 5.0
TINY = 1e-9


class GritWordLocator(nn.Module):
    """The embeddings of words (words, channels) and one image's detections -> scores (words, regions + 1).

    A word's embedding says which of the detector's classes it means, if any: "puppy" a dog, "kitchen" none. A region
    scores by its probability of those classes and by its size. The last score is for no box. The weights are buffers,
    as they are fitted to boxes once, and captions don't train them.
    """

    class_embeddings: Tensor  # (classes, channels), of the classes' names
    links: Tensor  # (classes + 1, channels + 1): a linear classifier of words, whose last class is "none"
    weights: Tensor  # of a region's evidence; see `forward`

    def __init__(self, config: GritConfig, channels: int) -> None:
        super().__init__()
        classes = config.region_config.num_labels  # type: ignore[union-attr]
        self.register_buffer("class_embeddings", torch.empty(classes, channels))
        self.register_buffer("links", torch.empty(classes + 1, channels + 1))
        self.register_buffer("weights", torch.empty(4))

    def forward(self, words: Tensor, detections: GritDetections) -> Tensor:
        boxes, probabilities = detections
        assert probabilities is not None
        meanings = (F.pad(words.float(), (0, 1), value=1) @ self.links.float().T).softmax(-1)[:, :-1]
        evidence = (meanings @ probabilities.T, probabilities.sum(-1), boxes[:, 2:].prod(-1))
        logs = torch.stack(torch.broadcast_tensors(*evidence), dim=-1).add(TINY).log()
        return F.pad(F.pad(logs, (0, 1), value=1) @ self.weights.float(), (0, 1))

    def mistaken_region(self, name_logit: Tensor, class_logits: Tensor, detections: GritDetections) -> int | None:
        """The region of the thing that a photo is of, if the detector has found it under a name that fits worse."""
        boxes, probabilities = detections
        assert probabilities is not None
        confidence, area = probabilities.sum(-1), boxes[:, 2:].prod(-1)
        is_misnamed = name_logit - class_logits[probabilities.argmax(-1)] > MISTAKEN_MARGIN
        fits = is_misnamed & (confidence > MISTAKEN_CONFIDENCE) & (area > MISTAKEN_AREA)
        return int((confidence * area.sqrt() * fits).argmax()) if fits.any() else None
