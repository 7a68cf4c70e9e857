"""Publishes a model folder."""

from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CommitInfo, ModelCard

from ..model.model_card import CARD, task_of
from .loading import holds_detector, load_captioner, load_detector, locate_model


def push_folder(folder: str, repo_id: str, **options: Any) -> CommitInfo:
    """Load the model and publish what was loaded. So it is known to be whole, and no stray file goes with it.

    The folder's card is used if it has one. `options` are those of `push_to_hub`.
    """
    source = locate_model(folder)
    model, processor = (load_detector if holds_detector(source) else load_captioner)(source, device="cpu")
    card = None
    if (path := Path(source, CARD)).is_file():
        try:
            card = ModelCard.load(path)
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"The metadata of {path} is not valid: {' '.join(str(error).split())}") from error
        card.data.library_name = card.data.library_name or "transformers"
        card.data.pipeline_tag = card.data.pipeline_tag or task_of(model.config)
    return model.push_to_hub(repo_id, processor=processor, card=card, **options)
