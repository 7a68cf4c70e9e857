"""GRIT as a transformers model."""

import logging
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache, DynamicCache, PreTrainedModel, initialization
from transformers.utils import ModelOutput, can_return_tuple

from .caption_generator import GritCaptionGenerator, GritPositionEmbedding, VisualMemory, select_images, sinusoids
from .configuration_grit import GritConfig
from .extractor import GritExtractedFeatures, GritExtractor
from .fusion import GritVisualFeatures
from .generation_grit import GritGenerationMixin, default_generation_config
from .grid_network import GritGridLayer, GritGridNetwork
from .layers import GritLinear, LinearStart
from .publishing import push_model
from .region_network import GritRegionNetwork
from .swin import SWIN_STD, GritSwinAttention

logger = logging.getLogger(__name__)

IGNORE_INDEX = -100
EMBEDDING_STD = 0.2
CONVOLUTION_BIAS_STD = 0.1


@dataclass
class GritCaptioningOutput(ModelOutput):
    """
    Args:
        loss: The mean cross-entropy of the labelled tokens, plus `emotion_loss`.
        logits: (captions, length, vocabulary); `logits[:, i]` predicts the token after `input_ids[:, i]`.
        emotion_logits: (images, emotions), from a model with `config.emotions`.
        emotion_loss: The mean cross-entropy of the captions that have an emotion.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: Cache | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    emotion_logits: Tensor | None = None
    emotion_loss: Tensor | None = None


def mean_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Zero, not NaN, when no target counts."""
    total = F.cross_entropy(logits.flatten(0, -2).float(), targets.flatten(), reduction="sum")
    return total / (targets != IGNORE_INDEX).sum().clamp(min=1)


class GritPreTrainedModel(PreTrainedModel):
    config: GritConfig
    config_class = GritConfig
    base_model_prefix = "grit"
    main_input_name = "pixel_values"
    input_modalities = ("image", "text")
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules: ClassVar[list[str]] = ["GritSwinBlock", "GritRegionLayer", "GritGridLayer", "GritCaptionLayer"]

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Publish a complete repository. It takes transformers' options, and `processor` and `card`."""
        return push_model(self, repo_id, **options)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(start := getattr(module, "start", None), LinearStart):
            initialization.normal_(module.weight, std=start.std)
            if start.bias is not None:
                initialization.copy_(module.bias, torch.tensor(start.bias))
        elif isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            initialization.xavier_uniform_(module.weight)
            if isinstance(module, nn.Conv2d):
                # Without a bias, padding stays all zeros, and every norm multiplies its gradient by 1 / sqrt(epsilon).
                initialization.normal_(module.bias, std=CONVOLUTION_BIAS_STD)
        elif isinstance(module, nn.LayerNorm):  # transformers goes by the class name, and misses GritAddNorm
            initialization.ones_(module.weight)
            initialization.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=EMBEDDING_STD)
        elif isinstance(module, GritPositionEmbedding) and module.weight is not None:
            initialization.copy_(module.weight, sinusoids(torch.arange(len(module.weight)), module.width))
        elif isinstance(module, GritSwinAttention):
            initialization.normal_(module.relative_position_bias, std=SWIN_STD)
        elif isinstance(module, GritRegionNetwork):
            initialization.normal_(module.queries)
        elif isinstance(module, GritGridNetwork) and module.class_token is not None:
            initialization.normal_(module.class_token)
        elif isinstance(module, GritGridLayer) and module.num_slots:
            initialization.normal_(module.memory_keys, std=self.config.num_attention_heads / self.config.hidden_size)
            initialization.normal_(module.memory_values, std=1 / module.num_slots)


class GritForCaptioning(GritPreTrainedModel, GritGenerationMixin):
    """GRIT: grid and region features of an image, and a transformer that writes its caption from both."""

    accepts_loss_kwargs = False
    _keys_to_ignore_on_load_unexpected: ClassVar[list[str]] = [r"^detection_heads\."]

    def __init__(self, config: GritConfig) -> None:
        config.check()  # `from_pretrained` overrides fields after the config has checked itself
        super().__init__(config)
        if config.is_detector:
            logger.warning(
                "The captioner takes its backbone and region network from the detector %s, and leaves out its class "
                "and attribute heads. The grid network and the caption generator are new and need training.",
                config.name_or_path,
            )
        self.extractor = GritExtractor(config)
        self.grid_network = GritGridNetwork(config, self.extractor.backbone.channels[-1]) if config.uses_grid else None
        projects_regions = config.uses_regions and config.region_width != config.hidden_size
        self.region_proj = nn.Linear(config.region_width, config.hidden_size) if projects_regions else None
        self.caption_generator = GritCaptionGenerator(config)
        self.lm_head = GritLinear(config.hidden_size, config.vocab_size, bias=False)
        self.emotion_head = nn.Linear(config.hidden_size, len(config.emotions)) if config.emotions else None
        self.generation_config = default_generation_config(config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.caption_generator.embed_tokens

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.caption_generator.embed_tokens = embeddings

    def get_visual_features(
        self,
        pixel_values: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        extracted_features: GritExtractedFeatures | None = None,
    ) -> GritVisualFeatures:
        """Encode images, given as pixels or as the stored output of `self.extractor`."""
        if extracted_features is None:
            if pixel_values is None:
                raise ValueError("GRIT needs an image: pass the pixel_values that the processor returns.")
            pixel_mask = None if pixel_mask is None else pixel_mask.to(self.device)
            extracted_features = self.extractor(pixel_values.to(self.device), pixel_mask)
        grid, grid_mask, regions = extracted_features
        if self.grid_network is not None:
            grid, grid_mask = self.grid_network(grid, grid_mask)
        if self.region_proj is not None:
            regions = self.region_proj(regions)
        return GritVisualFeatures(grid, grid_mask, regions)

    def get_emotion_logits(self, features: GritVisualFeatures) -> Tensor | None:
        """(images, emotions), or `None` from a model without `config.emotions`."""
        if self.emotion_head is None or features.grid is None:
            return None
        return self.emotion_head(features.grid[:, 0])

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        emotion_labels: Tensor | None = None,
        image_index: Tensor | None = None,
        visual_features: GritVisualFeatures | None = None,
        visual_memory: VisualMemory | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> GritCaptioningOutput:
        """
        Args:
            input_ids: (captions, length). An image is encoded once, however many captions it has.
            labels: Like `input_ids`; they are shifted here. Padding and -100 do not count.
            emotion_labels: (captions,) indices into `config.emotions`, or -100.
            image_index: (captions,) the image of each caption. Without it, every image has the same number of
                consecutive captions.
            visual_features: The result of `get_visual_features`, in place of the pixels.
            visual_memory: Those features' keys and values, which `generate` computes once for all its steps.
        """
        if kwargs.get("output_attentions") or kwargs.get("inputs_embeds") is not None:
            raise ValueError("GRIT neither returns attention weights nor takes inputs_embeds.")
        if input_ids is None:
            if labels is None:
                raise ValueError("forward needs input_ids or labels. To caption an image, call generate.")
            input_ids = labels.masked_fill(labels == IGNORE_INDEX, self.config.pad_token_id)
            attention_mask = input_ids != self.config.pad_token_id if attention_mask is None else attention_mask
        if labels is not None and labels.shape != input_ids.shape:
            raise ValueError(f"labels is {tuple(labels.shape)}, but input_ids is {tuple(input_ids.shape)}.")

        emotion_logits = None
        if visual_memory is None:
            visual_features = visual_features or self.get_visual_features(pixel_values, pixel_mask)
            emotion_logits = self.get_emotion_logits(visual_features)
            visual_memory = self.caption_generator.project(visual_features)
        if image_index is not None:
            visual_memory = select_images(visual_memory, image_index)
        num_images = len(next(iter(visual_memory[0].values())).keys)
        if len(input_ids) % num_images:
            raise ValueError(f"{len(input_ids)} captions don't divide among {num_images} images; pass image_index.")

        if use_cache and cache is None:
            cache = DynamicCache()
        states = self.caption_generator(input_ids, visual_memory, attention_mask, position_ids, cache)
        logits = self.lm_head(states[-1])

        loss = emotion_loss = None
        if labels is not None:
            # The first real token has nothing before it to be predicted from, whichever side the padding is on.
            ignored = (labels[:, 1:] == self.config.pad_token_id) | (input_ids[:, :-1] == self.config.pad_token_id)
            targets = F.pad(labels[:, 1:].masked_fill(ignored, IGNORE_INDEX), (0, 1), value=IGNORE_INDEX)
            loss = mean_cross_entropy(logits, targets)
        if emotion_labels is not None:
            if emotion_logits is None:
                raise ValueError("emotion_labels were given, but this model has no config.emotions.")
            per_caption = emotion_logits if image_index is None else emotion_logits[image_index]
            per_caption = per_caption.repeat_interleave(len(input_ids) // len(per_caption), dim=0)
            emotion_loss = mean_cross_entropy(per_caption, emotion_labels)
            loss = emotion_loss if loss is None else loss + emotion_loss
        return GritCaptioningOutput(
            loss=loss,
            logits=logits,
            cache=cache,
            hidden_states=states if output_hidden_states else None,
            emotion_logits=emotion_logits,
            emotion_loss=emotion_loss,
        )
