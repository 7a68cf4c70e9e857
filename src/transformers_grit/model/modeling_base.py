"""What the captioner and the detector share as transformers models: initial values and saving."""

import math
import os
import re
from typing import Any, ClassVar

import torch
from torch import nn
from transformers import PreTrainedModel, initialization

from .configuration_grit import GritConfig
from .cpu.inference import speed_up
from .names.confidence import GritConfidenceHead
from .names.name_network import NO_TOKEN, GritNameNetwork
from .names.word_hints import GritWordHints
from .names.word_locator import GritWordLocator
from .network.caption_generator import GritPositionEmbedding, sinusoids
from .network.grid_network import GritGridLayer, GritGridNetwork
from .network.region_network import GritRegionNetwork
from .network.swin import GritSwinAttention
from .remote_code import ARCHITECTURES, save_code

SWIN_STD = 0.02
CLASS_HEAD_STD = 0.02
EMBEDDING_STD = 0.2
CONVOLUTION_BIAS_STD = 0.1
FIRST_BOX_SIZE_LOGIT = -2.0
FIRST_HINT_GATE = 0.5
# Classes start out as unlikely as this, so that the many wrong ones don't swamp the first updates.
PRIOR_PROBABILITY = 0.01


def first_offsets(num_heads: int, num_levels: int, num_points: int) -> list[float]:
    """In deformable attention, each head starts on a ray of its own, with its points at growing distances."""
    offsets: list[float] = []
    for head in range(num_heads):
        angle = 2 * math.pi * head / num_heads
        ray = (math.cos(angle), math.sin(angle))
        offsets += [step * part / max(map(abs, ray)) for step in range(1, num_points + 1) for part in ray] * num_levels
    return offsets


class GritPreTrainedModel(PreTrainedModel):
    config: GritConfig
    config_class = GritConfig
    base_model_prefix = "grit"
    main_input_name = "pixel_values"
    input_modalities = ("image", "text")
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules: ClassVar[list[str]] = ["GritSwinBlock", "GritRegionLayer", "GritGridLayer", "GritCaptionLayer"]

    def post_init(self) -> None:
        super().post_init()
        # Transformers gathers them from a model's children, and a library's detector lies deeper.
        self.all_tied_weights_keys = self.get_expanded_tied_weights_keys(all_submodels=True)
        speed_up(self)

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """As in transformers, and with the code that runs the folder under `trust_remote_code=True`."""
        if self.should_save_on_this_rank(is_main_process):
            # `register_for_auto_class` would copy the file of a subclass, a user's or FSDP's, and not ours.
            for name in ARCHITECTURES.keys() & {kind.__name__ for kind in type(self).__mro__}:
                save_code(ARCHITECTURES[name].model_class, save_directory)
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)  # zero biases, and the norms that it knows by their class names
        if isinstance(module, nn.Linear):
            self._init_linear(module)
        elif isinstance(module, nn.Conv2d):
            initialization.xavier_uniform_(module.weight)
            # Without a bias, padding stays all zeros, and every norm multiplies its gradient by 1 / sqrt(epsilon).
            initialization.normal_(module.bias, std=CONVOLUTION_BIAS_STD)
        elif isinstance(module, nn.ConvTranspose2d):
            initialization.xavier_uniform_(module.weight)
        elif isinstance(module, nn.LayerNorm):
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
        elif isinstance(module, GritNameNetwork):  # training fills the buffers with real names
            initialization.normal_(module.lead_mark)
            initialization.normal_(module.embeddings, std=len(module.centre) ** -0.5)
            initialization.zeros_(module.centre)
            initialization.ones_(module.scale_and_bias)
            initialization.constant_(module.token_ids, NO_TOKEN)
            initialization.zeros_(module.is_familiar)
        elif isinstance(module, GritWordHints):
            for zeros in (module.embeddings, module.image_centre, module.gate_weight):
                initialization.zeros_(zeros)
            initialization.constant_(module.token_ids, NO_TOKEN)
            initialization.constant_(module.gate_bias, FIRST_HINT_GATE)
        elif isinstance(module, GritWordLocator | GritConfidenceHead):
            for buffer in module.buffers():
                initialization.zeros_(buffer)

    def _init_linear(self, linear: nn.Linear) -> None:
        """By the layer's name: for code outside it, transformers skips a parent that has no weights of its own."""
        name = next((name for name, module in self.named_modules() if module is linear), "")
        bias: list[float] | None = None
        if name.startswith("extractor.backbone.stages."):
            std = SWIN_STD
        elif ".class_heads." in name:
            std, bias = CLASS_HEAD_STD, [math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY))] * linear.out_features
        elif name.endswith(".sampling_offsets"):
            std, bias = 0, first_offsets(*self.get_submodule(name.removesuffix(".sampling_offsets")).layout)
        elif name.endswith(".box_heads.0.layers.2"):
            std, bias = 0, [0, 0, FIRST_BOX_SIZE_LOGIT, FIRST_BOX_SIZE_LOGIT]
        elif re.search(r"(box_head.*\.layers\.2|\.attention_weights|\.token_proj)$", name):
            std = 0  # a box stays as it is, all samples weigh the same, and the backbone's class token adds nothing
        else:
            ends_branch = re.fullmatch(r"caption_generator\..*\.(o_proj|fc2)", name)
            initialization.xavier_uniform_(linear.weight, gain=self.config.branch_init_scale if ends_branch else 1)
            return
        initialization.normal_(linear.weight, std=std)
        if bias is not None:
            initialization.copy_(linear.bias, torch.tensor(bias))
