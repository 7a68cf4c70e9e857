"""The Swin backbone as GRIT's weights need it.

timm's Swin rolls a map before it pads it. GRIT pads first, which gives other features for any size that is not a
multiple of the window, so this one is our own. Its parameters are timm's but for the names.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_grit import GritConfig
from .layers import is_cpu_inference, run_linear, starting_at
from .swin_windows import WindowLayout, attend, attend_in_tiles, window_layout

MLP_RATIO = 4
SWIN_STD = 0.02
CPU_TILE_SIZE = 2**19


class GritSwinAttention(nn.Module):
    def __init__(self, width: int, num_heads: int, window: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.qkv_proj = starting_at(nn.Linear(width, 3 * width), SWIN_STD)
        self.o_proj = starting_at(nn.Linear(width, width), SWIN_STD)
        self.relative_position_bias = nn.Parameter(torch.empty((2 * window - 1) ** 2, num_heads))

    def forward(self, hidden_states: Tensor, layout: WindowLayout) -> Tensor:
        # Padding is attended to like any token. It is all zeros, so one projected row serves for all of it.
        qkv = run_linear(self.qkv_proj, F.pad(hidden_states, (0, 0, 0, 1)))
        table = self.relative_position_bias.t().contiguous()
        bias = table.gather(1, layout.bias_index.view(1, -1).expand(self.num_heads, -1))
        bias = bias.view(-1, *layout.bias_index.shape)
        return run_linear(self.o_proj, (attend_in_tiles if is_cpu_inference(qkv) else attend)(qkv, bias, layout))


class GritSwinBlock(GradientCheckpointingLayer):
    def __init__(self, width: int, num_heads: int, window: int, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.attention_norm = nn.LayerNorm(width)
        self.attention = GritSwinAttention(width, num_heads, window)
        self.mlp_norm = nn.LayerNorm(width)
        self.fc1 = starting_at(nn.Linear(width, MLP_RATIO * width), SWIN_STD)
        self.fc2 = starting_at(nn.Linear(MLP_RATIO * width, width), SWIN_STD)

    def forward(self, hidden_states: Tensor, layout: WindowLayout) -> Tensor:
        hidden_states = hidden_states + self._drop(self.attention(self.attention_norm(hidden_states), layout))
        if self.training or not is_cpu_inference(hidden_states):
            return hidden_states + self._drop(self._mlp(hidden_states))
        # In tiles, the wide inner layer stays in the cache, and no large block of memory is mapped anew.
        for tile in hidden_states.view(-1, hidden_states.shape[-1]).split(CPU_TILE_SIZE // hidden_states.shape[-1]):
            tile += self._mlp(tile)
        return hidden_states

    def _mlp(self, hidden_states: Tensor) -> Tensor:
        return run_linear(self.fc2, F.gelu(run_linear(self.fc1, self.mlp_norm(hidden_states))))

    def _drop(self, branch: Tensor) -> Tensor:
        if not self.training or not self.drop_path:
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1), self.drop_path)


class GritSwinMerge(nn.Module):
    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = starting_at(nn.Linear(4 * width, out_width, bias=False), SWIN_STD)

    def forward(self, feature_map: Tensor) -> Tensor:
        """(batch, height, width, channels) -> half the height and width, rounded up"""
        _, height, width, _ = feature_map.shape
        cells = F.pad(feature_map, (0, 0, 0, width % 2, 0, height % 2)).unflatten(1, (-1, 2)).unflatten(3, (-1, 2))
        return run_linear(self.reduction, self.norm(cells.permute(0, 1, 3, 4, 2, 5).flatten(3)))


class GritSwinStage(nn.Module):
    def __init__(self, width: int, out_width: int, num_heads: int, window: int, drop_paths: list[float]) -> None:
        super().__init__()
        self.window, self.num_heads = window, num_heads
        self.blocks = nn.ModuleList(GritSwinBlock(width, num_heads, window, rate) for rate in drop_paths)
        self.merge = GritSwinMerge(width, out_width)

    def forward(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return the map before and after the merge, channels last."""
        _, height, width, _ = feature_map.shape
        layouts = [window_layout(feature_map, self.window, shift, self.num_heads) for shift in (0, self.window // 2)]
        hidden_states = feature_map.flatten(1, 2).contiguous()
        for index, block in enumerate(self.blocks):
            hidden_states = block(hidden_states, layouts[index % 2])
        feature_map = hidden_states.unflatten(1, (height, width))
        return feature_map, self.merge(feature_map)


class GritSwin(nn.Module):
    """Gives every stage's output but the first's, and one more level merged from the last."""

    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        depths = list(config.swin_depths)
        widths = [config.swin_embed_dim * 2**stage for stage in range(len(depths))]
        self.channels = [*widths[1:], widths[-1]]
        self.patch_size = config.swin_patch_size
        self.patch_proj = nn.Conv2d(3, widths[0], self.patch_size, self.patch_size)
        self.patch_norm = nn.LayerNorm(widths[0])
        rates = [config.swin_drop_path * block / max(sum(depths) - 1, 1) for block in range(sum(depths))]
        self.stages = nn.ModuleList(
            GritSwinStage(
                widths[stage],
                self.channels[stage],
                config.swin_num_heads[stage],
                config.swin_window_size,
                rates[sum(depths[:stage]) : sum(depths[: stage + 1])],
            )
            for stage in range(len(depths))
        )

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        """(batch, 3, height, width) -> levels of (batch, channels, height, width), finest first"""
        height, width = pixel_values.shape[-2:]
        pixel_values = F.pad(pixel_values, (0, -width % self.patch_size, 0, -height % self.patch_size))
        merged = self.patch_norm(self.patch_proj(pixel_values).permute(0, 2, 3, 1))
        outputs = []
        for stage in self.stages:
            output, merged = stage(merged)
            outputs.append(output)
        return [level.permute(0, 3, 1, 2) for level in (*outputs[1:], merged)]
