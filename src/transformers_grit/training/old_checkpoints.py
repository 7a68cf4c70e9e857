"""Resumes a run that began from a grit-mini without the backbone's class token."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch.distributed.checkpoint import FileSystemReader

logger = logging.getLogger(__name__)


def weight_names(checkpoint: Path) -> Iterable[str]:
    """Accelerate writes one file under DDP, and under FSDP a folder of shards or another file."""
    if (shards := checkpoint / "pytorch_model_fsdp_0").is_dir():
        return FileSystemReader(shards).read_metadata().state_dict_metadata
    if (whole := checkpoint / "pytorch_model_fsdp.bin").is_file():
        return list(torch.load(whole, mmap=True, map_location="cpu"))
    with safe_open(checkpoint / "model.safetensors", framework="pt") as file:
        return list(file.keys())


def match_checkpoint(model: Any, checkpoint: Path) -> None:
    """Take the class token from `model` if the checkpoint has none. That brings all the other weights."""
    grid = getattr(model, "grid_network", None)
    if grid is None or grid.token_proj is None:
        return
    if not any("grid_network.token_proj." in name for name in weight_names(checkpoint)):
        logger.info("This run began without the backbone's class token, and goes on without it.")
        model.config.backbone_class_token, grid.token_proj = False, None
