"""Any timm or transformers backbone in the place of Swin."""

import contextlib
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoBackbone, AutoModel, PreTrainedConfig, PreTrainedModel

from ..configuration_grit import GritConfig
from .swin import GritSwin
from .swin_windows import shortfall

# timm's transformers take one input size unless told otherwise, each family by its own argument.
TIMM_ANY_SIZE_OPTIONS = ({"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False})


def build_backbone(config: GritConfig) -> "GritSwin | GritLibraryBackbone":
    return GritSwin(config) if config.backbone_config is None else GritLibraryBackbone(config)


def library_model_class(backbone_config: PreTrainedConfig) -> type[AutoBackbone] | type[AutoModel]:
    """The Auto class that builds this backbone. Plain ViTs such as ViT and DeiT have no backbone class."""
    if type(backbone_config) in MODEL_FOR_BACKBONE_MAPPING:
        return AutoBackbone
    # A masked autoencoder shuffles and drops its patches, even in eval mode.
    if hasattr(backbone_config, "patch_size") and not hasattr(backbone_config, "mask_ratio"):
        return AutoModel
    raise ValueError(f"A {backbone_config.model_type!r} model is neither a transformers backbone nor a plain ViT.")


def _build_library_model(backbone_config: PreTrainedConfig) -> PreTrainedModel:
    model_class = library_model_class(backbone_config)
    if backbone_config.model_type == "timm_backbone":
        for options in TIMM_ANY_SIZE_OPTIONS:
            with contextlib.suppress(TypeError):
                return model_class.from_config(backbone_config, **options)
    model = model_class.from_config(backbone_config)
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    return model


def _patch_size(model: PreTrainedModel) -> tuple[int, int]:
    """A patch's height and width. Transformers keeps it in the config, and timm on the patch embedding."""
    sizes = (getattr(holder, "patch_size", None) for holder in (model.config, *model.modules()))
    size = next(filter(None, sizes), 1)
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


class GritPyramid(nn.Module):
    """Makes levels from one map: finer ones by transposed convolution, coarser ones by averaging.

    The map and the levels are (batch, channels, height, width).
    """

    def __init__(self, channels: int, scales: Sequence[float]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.ConvTranspose2d(channels, channels, int(scale), int(scale))
            if scale > 1
            else nn.AvgPool2d(round(1 / scale), ceil_mode=True)
            for scale in scales
        )

    def forward(self, feature_map: Tensor) -> list[Tensor]:
        return [level(feature_map) for level in self.levels]


class GritLibraryBackbone(nn.Module):
    """Stands in for the paper's Swin: gives a library model's maps as levels, or a pyramid if it has one map."""

    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        self.model = _build_library_model(config.backbone_config)
        self.is_plain_vit = library_model_class(config.backbone_config) is AutoModel
        self.patch_size = _patch_size(self.model)
        self.channels_last = any(getattr(child, "output_fmt", None) == "NHWC" for child in self.model.children())
        self.channels = [self.model.config.hidden_size] if self.is_plain_vit else list(self.model.channels)
        self.image_size = config.backbone_image_size
        self.pools = getattr(self.model, "use_head", False)  # SigLIP has a pooling head in place of a class token
        has_class_token = self.pools or hasattr(getattr(self.model, "embeddings", None), "cls_token")
        if config.backbone_class_token and not has_class_token:
            kind = self.model.config.model_type
            raise ValueError(f"backbone_class_token needs a ViT from transformers that has one, not a {kind!r}.")
        self.pyramid = None
        if len(self.channels) == 1:
            # The grid reads the coarsest level alone.
            scales = sorted(config.pyramid_scales, reverse=True)[0 if config.uses_region_network else -1 :]
            self.pyramid = GritPyramid(self.channels[0], scales)
            self.channels *= len(scales)

    def forward(self, pixel_values: Tensor, class_token: bool = False) -> list[Tensor]:
        """(batch, 3, height, width) -> levels of (batch, channels, height, width), finest first

        With `class_token`, that token follows them as a map of one cell.
        """
        maps, token = self._run(pixel_values, class_token)
        return self.levels(maps) + ([] if token is None else [token[..., None, None]])

    def levels(self, maps: list[Tensor]) -> list[Tensor]:
        return maps if self.pyramid is None else self.pyramid(maps[0])

    def pretrained_maps(self, pixel_values: Tensor) -> list[Tensor]:
        """The library model's own output, which can be cached while that model is frozen."""
        return self._run(pixel_values, class_token=False)[0]

    def _run(self, pixel_values: Tensor, class_token: bool) -> tuple[list[Tensor], Tensor | None]:
        if self.image_size is not None:
            pixel_values = F.adaptive_avg_pool2d(pixel_values, self.image_size)
        # A patch embedding would drop the pixels that don't fill a patch, or refuse them.
        below, right = map(shortfall, pixel_values.shape[-2:], self.patch_size)
        pixel_values = F.pad(pixel_values, (0, right, 0, below))
        if self.is_plain_vit:
            output = self.model(pixel_values, interpolate_pos_encoding=True)
            token = output.pooler_output if self.pools else output.last_hidden_state[:, 0]
            return [self._patch_map(output.last_hidden_state, pixel_values)], token if class_token else None
        if class_token:
            output = self.model(pixel_values, output_hidden_states=True)
            final_norm = getattr(self.model, "layernorm", None) or getattr(self.model, "norm", nn.Identity())
            return list(output.feature_maps), final_norm(output.hidden_states[-1][:, 0])
        maps = list(self.model(pixel_values).feature_maps)
        return [level.permute(0, 3, 1, 2) for level in maps] if self.channels_last else maps, None

    def _patch_map(self, tokens: Tensor, pixel_values: Tensor) -> Tensor:
        rows, columns = (side // patch for side, patch in zip(pixel_values.shape[-2:], self.patch_size, strict=True))
        return tokens[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns))
