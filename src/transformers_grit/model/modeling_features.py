"""GRIT without a head, which `AutoModel` gives: a picture's grid and region features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput, can_return_tuple

from .configuration_grit import GritConfig
from .modeling_base import GritPreTrainedModel
from .network.extractor import GritExtractor
from .network.fusion import GritVisualFeatures
from .network.grid_network import GritGridNetwork

if TYPE_CHECKING:  # transformers copies the files that it finds by following a model's imports
    from .pipelines.features import GritFeaturePipeline  # noqa: F401


@dataclass
class GritModelOutput(ModelOutput):
    """A kind of feature that the model lacks is `None`.

    Args:
        last_hidden_state: (images, cells + regions, width): the features that a caption generator attends to.
        pooler_output: (images, channels): the backbone's own summary if the model reads one, or else their mean.
        attention_mask: (images, cells + regions), false at the cells that pad a smaller image.
        grid_features: (images, cells, width), row by row, after the class token if there is one.
        region_features: (images, regions, their width).
        boxes: (images, regions, 4): each region's centre and size, in 0..1 of its own image.
    """

    last_hidden_state: Tensor | None = None
    pooler_output: Tensor | None = None
    attention_mask: Tensor | None = None
    grid_features: Tensor | None = None
    region_features: Tensor | None = None
    boxes: Tensor | None = None


class GritModel(GritPreTrainedModel):
    """The visual half of a captioner. From a detector's folder it has the regions alone."""

    input_modalities = ("image",)  # type: ignore[assignment]
    _keys_to_ignore_on_load_unexpected: ClassVar[list[str]] = [r"^(?!extractor\.|grid_network\.|region_proj\.)"]

    def __init__(self, config: GritConfig) -> None:
        if config.is_detector:
            config.fusion, config.hidden_size = "regions_only", config.region_width
        config.check()
        super().__init__(config)
        self.extractor = GritExtractor(config)
        self.grid_network = GritGridNetwork(config, self.extractor.backbone.channels[-1]) if config.uses_grid else None
        projects_regions = config.uses_regions and config.region_width != config.hidden_size
        self.region_proj = nn.Linear(config.region_width, config.hidden_size) if projects_regions else None
        self.post_init()

    @can_return_tuple
    def forward(
        self, pixel_values: Tensor, pixel_mask: Tensor | None = None, output_regions: bool = True, **kwargs: Any
    ) -> GritModelOutput:
        """`output_regions=False` skips a library's detector that the caption generator does not read."""
        (cells, grid_mask, regions), detections = self.extractor.features_and_detections(
            pixel_values, pixel_mask, detects=self.config.uses_regions
        )
        detector = self.extractor.region_network
        if regions is None and detector is not None and output_regions:
            regions, detections = detector(pixel_values.to(self.dtype), pixel_mask)
        grid, grid_mask = (None, None) if self.grid_network is None else self.grid_network(cells, grid_mask)
        if self.region_proj is not None:
            regions = self.region_proj(regions)
        features = GritVisualFeatures(grid, grid_mask, regions if self.config.uses_regions else None)
        sets = list(features.sets())
        states, mask = features.states_and_mask("both" if len(sets) > 1 else sets[0])
        mask = torch.ones_like(states[..., 0], dtype=torch.bool) if mask is None else mask
        if cells is not None and self.config.uses_backbone_class_token:
            pooled = cells[:, 0]
        else:
            pooled = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return GritModelOutput(states, pooled, mask, grid, regions, None if detections is None else detections.boxes)
