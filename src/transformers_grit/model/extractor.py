"""Backbone and region network together: the part of GRIT that detection pretrains and that can be frozen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from .backbone import build_backbone
from .configuration_grit import GritConfig
from .region_network import GritRegionNetwork, RegionStates

# One image's grid input (cells, channels) and region features (queries, width), each where the model uses it.
ImageFeatures = tuple[Tensor | None, Tensor | None]


class GritExtractedFeatures(NamedTuple):
    grid: Tensor | None  # (batch, cells, channels): the backbone's class token if used, then the coarsest level's rows
    grid_mask: Tensor | None  # (batch, cells), true at real cells; None without padding
    regions: Tensor | None  # (batch, queries, width)

    def unbatch(self) -> list[ImageFeatures]:
        batch_size = max(len(part) for part in self if part is not None)
        masks = [slice(None)] * batch_size if self.grid_mask is None else self.grid_mask
        return [
            (None if self.grid is None else self.grid[i][masks[i]], None if self.regions is None else self.regions[i])
            for i in range(batch_size)
        ]

    @classmethod
    def batch(cls, images: Sequence[ImageFeatures]) -> "GritExtractedFeatures":
        grids = [grid for grid, _ in images if grid is not None]
        regions = [region for _, region in images if region is not None]
        mask = None
        if len({len(grid) for grid in grids}) > 1:
            mask = pad_sequence([grid.new_ones(len(grid), dtype=torch.bool) for grid in grids], batch_first=True)
        return cls(
            pad_sequence(grids, batch_first=True) if grids else None, mask, torch.stack(regions) if regions else None
        )


def level_masks(pixel_mask: Tensor | None, maps: list[Tensor]) -> list[Tensor] | None:
    if pixel_mask is None:
        return None
    pixel_mask = pixel_mask[:, None].float()
    return [F.interpolate(pixel_mask, size=level.shape[2:], mode="nearest")[:, 0].bool() for level in maps]


def rows_by_size(pixel_values: Tensor, pixel_mask: Tensor | None) -> dict[tuple[int, int], list[int]]:
    if pixel_mask is None:
        return {(pixel_values.shape[2], pixel_values.shape[3]): list(range(len(pixel_values)))}
    heights, widths = (edge.bool().sum(1).tolist() for edge in (pixel_mask[:, :, 0], pixel_mask[:, 0]))
    rows = defaultdict(list)
    for row, size in enumerate(zip(heights, widths, strict=True)):
        if 0 in size:
            raise ValueError(f"pixel_mask of image {row} is 0 at the top left; 1 must mark the real pixels.")
        rows[size].append(row)
    return rows


class GritExtractor(nn.Module):
    """`pixel_values` is (batch, 3, height, width), padded at the bottom and right where `pixel_mask` is 0."""

    # A CPU gains nothing from larger batches here, and loses once they outgrow its caches.
    cpu_pixels_at_once = 384 * 640

    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = build_backbone(config)
        self.region_network = GritRegionNetwork(config, self.backbone.channels) if config.uses_regions else None

    def forward(self, pixel_values: Tensor, pixel_mask: Tensor | None = None) -> GritExtractedFeatures:
        return self.features_and_boxes(pixel_values, pixel_mask)[0]

    def features_and_boxes(
        self, pixel_values: Tensor, pixel_mask: Tensor | None = None
    ) -> tuple[GritExtractedFeatures, Tensor | None]:
        """The boxes, (batch, queries, 4), are those in which the regions last sampled."""
        options = {"class_token": True} if self.config.uses_backbone_class_token else {}
        groups = {rows: self._features(*levels) for rows, *levels in self._levels(pixel_values, pixel_mask, **options)}
        features, boxes = next(iter(groups.values()))
        if len(groups) > 1:
            rows = [row for group in groups for row in group]
            order = sorted(range(len(rows)), key=rows.__getitem__)
            images = [image for group, _ in groups.values() for image in group.unbatch()]
            features = GritExtractedFeatures.batch([images[index] for index in order])
            boxes = (
                None if boxes is None else torch.cat([part for _, part in groups.values() if part is not None])[order]
            )
        return features, boxes

    def region_states(self, pixel_values: Tensor, pixel_mask: Tensor | None = None) -> RegionStates:
        """Every region layer's output and boxes, for detection."""
        network = self.get_submodule("region_network")
        groups = {rows: network(*levels) for rows, *levels in self._levels(pixel_values, pixel_mask)}
        order = torch.tensor([row for rows in groups for row in rows]).argsort()
        return RegionStates(
            *(
                [torch.cat(layer)[order] for layer in zip(*field, strict=True)]
                for field in zip(*groups.values(), strict=True)
            )
        )

    def _features(self, maps: list[Tensor], masks: list[Tensor] | None) -> tuple[GritExtractedFeatures, Tensor | None]:
        regions = boxes = None
        count = len(self.backbone.channels)
        if self.region_network is not None:
            regions, boxes = (layers[-1] for layers in self.region_network(maps[:count], masks and masks[:count]))
        if not self.config.uses_grid:
            return GritExtractedFeatures(None, None, regions), boxes
        parts = [*range(count, len(maps)), count - 1]  # any class token, then the coarsest level
        grid = torch.cat([maps[part].flatten(2).transpose(1, 2) for part in parts], dim=1)
        grid_mask = None if masks is None else torch.cat([masks[part].flatten(1) for part in parts], dim=1)
        return GritExtractedFeatures(grid, grid_mask, regions), boxes

    def _levels(
        self, pixel_values: Tensor, pixel_mask: Tensor | None, **options: bool
    ) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
        """Groups of the batch's rows, each with its levels and their masks. The backbone takes the `options`."""
        if pixel_values.ndim != 4 or pixel_values.shape[1] != 3:
            raise ValueError(f"pixel_values must be (batch, 3, height, width), not {tuple(pixel_values.shape)}.")
        if pixel_mask is not None and pixel_mask.shape != pixel_values[:, 0].shape:
            raise ValueError(f"pixel_mask must be {tuple(pixel_values[:, 0].shape)}, not {tuple(pixel_mask.shape)}.")
        pixel_values = pixel_values.to(next(self.backbone.parameters()).dtype)
        if self.training or self.config.padded_batches or (pixel_mask is None and torch.compiler.is_compiling()):
            maps = self.backbone(pixel_values, **options)
            yield tuple(range(len(pixel_values))), maps, level_masks(pixel_mask, maps)
            return
        # The backbone and GroupNorm can't mask padding, so images of one size are run together, without any.
        for (height, width), rows in rows_by_size(pixel_values, pixel_mask).items():
            limit = max(self.cpu_pixels_at_once // (height * width), 1) if pixel_values.is_cpu else len(rows)
            for start in range(0, len(rows), limit):
                group = rows[start : start + limit]
                yield tuple(group), self.backbone(pixel_values[group, :, :height, :width], **options), None
