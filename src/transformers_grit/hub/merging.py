"""An adapter's folder as a whole model's."""

import shutil
from pathlib import Path

from ..files import new_folder, require_unused
from ..model.adapters import find_adapter
from .loading import find_model, load_model
from .model_card import CARD


def merge_adapter(name: str, output: Path) -> None:
    require_unused(output)
    stored = find_model(name)
    if (folder := find_adapter(stored.source)) is None:
        raise ValueError(f"{name} is a whole model already, and no adapter from `grit train --lora`.")
    with new_folder(output) as scratch:
        for part in load_model(stored, device="cpu"):  # loading merges it
            part.save_pretrained(scratch)
        if (folder / CARD).is_file():
            shutil.copyfile(folder / CARD, scratch / CARD)
