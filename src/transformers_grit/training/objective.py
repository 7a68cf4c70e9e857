"""What the loop needs of a loss."""

from typing import Any, ClassVar

from torch import Tensor, nn

from ..evaluation.batches import Batch


class Objective(nn.Module):
    """A model with its loss. The loop wraps this for DDP, so one `forward` may use the model many times.

    Terms come as sums, with their counts apart. The loop divides by the counts of the whole global batch, so the
    update does not depend on how that batch is split.

    Attributes:
        weights: The terms that make up the loss. Any other term is only logged.
    """

    weights: dict[str, float]
    # Accelerate shards these one by one. Not the caption layers: their visual keys are projected outside `forward`.
    _no_split_modules: ClassVar[list[str]] = ["GritSwinBlock", "GritRegionLayer", "GritGridLayer"]

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def counts(self, batch: Batch) -> dict[str, float]:
        """For every term, the number of tokens, captions or boxes that its sum covers."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError
