"""Hides parts of a captioner's inputs at random, so that it can't learn a small data set by heart."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..model.configuration_grit import GritConfig
from ..model.network.extractor import GritExtractedFeatures


def _leave_out(states: Tensor, mask: Tensor | None, share: float, always: int = 0) -> tuple[Tensor, Tensor | None]:
    """Each row without `share` of its real places, and its mask. The first `always` places stay first."""
    batch_size, length, _ = states.shape
    draws = torch.rand(batch_size, length - always, device=states.device)
    if mask is not None:
        draws = draws.masked_fill(~mask[:, always:], 1)
    chosen = draws.argsort(1)[:, : math.ceil((length - always) * (1 - share))] + always
    places = torch.cat([torch.arange(always, device=states.device).expand(batch_size, -1), chosen], dim=1)
    if mask is not None:
        kept = mask[:, always:].sum(1, keepdim=True) * (1 - share) + always
        mask = torch.arange(places.shape[1], device=states.device) < kept
    return states.take_along_dim(places[..., None], 1), mask


@dataclass(frozen=True)
class InputDropout:
    """
    Attributes:
        features: The share of grid cells and of regions that are left out.
        channels: The share of their channels that are dropped, the same ones throughout an image.
        words: The share of the words read so far that are replaced by padding. They are still predicted.
    """

    features: float = 0
    channels: float = 0
    words: float = 0

    def of_features(self, extracted: GritExtractedFeatures, config: GritConfig) -> GritExtractedFeatures:
        grid, mask, regions = extracted
        if self.features and grid is not None:
            grid, mask = _leave_out(grid, mask, self.features, always=int(config.backbone_class_token))
        if self.features and regions is not None:
            regions, _ = _leave_out(regions, None, self.features)
        return GritExtractedFeatures(self._of_channels(grid), mask, self._of_channels(regions))

    def _of_channels(self, states: Tensor | None) -> Tensor | None:
        if states is None or not self.channels:
            return states
        return states * F.dropout(torch.ones_like(states[:, :1]), self.channels)

    def of_words(self, input_ids: Tensor, config: GritConfig) -> Tensor:
        if not self.words:
            return input_ids
        hidden = torch.rand(input_ids.shape, device=input_ids.device) < self.words
        hidden[:, 0] = False
        return input_ids.masked_fill(hidden, config.pad_token_id)
