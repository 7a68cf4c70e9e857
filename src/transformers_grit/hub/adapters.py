"""Writing an adapter's folder. `model/adapters.py` reads it."""

from pathlib import Path
from typing import Any

from ..model.adapters import NAMED_BASES
from ..model.remote_code import ARCHITECTURES, save_code
from .model_card import REPOSITORY_ID


def is_public(base: str) -> bool:
    """Whether other people can load an adapter's base."""
    return base in NAMED_BASES or bool(REPOSITORY_ID.fullmatch(base))


def save_settings(model: Any, folder: Path) -> None:
    """All of a captioner's folder but the weights and the processor."""
    model.config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)
    save_code(ARCHITECTURES["GritForCaptioning"].model_class, folder)
