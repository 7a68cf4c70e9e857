"""Publishes a model folder."""

from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CommitInfo, ModelCard

from ..model.model_card import CARD, GENERATED, task_of
from .cards import keep_hub_datasets
from .loading import find_model, load_model


def push_folder(folder: str, repo_id: str, **options: Any) -> CommitInfo:
    """Load the model and publish what was loaded. So it is known to be whole, and no stray file goes with it.

    The folder's card is used if it has one. `options` are those of `push_to_hub`.
    """
    stored = find_model(folder)
    model, processor = load_model(stored, device="cpu")
    card = None
    if (path := Path(stored.source, CARD)).is_file():
        try:
            card = ModelCard.load(path)
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"The metadata of {path} is not valid: {' '.join(str(error).split())}") from error
        if GENERATED in card.text:  # an earlier release wrote folders' names where ids belong
            keep_hub_datasets(card.data)
        card.data.library_name = card.data.library_name or "transformers"
        card.data.pipeline_tag = card.data.pipeline_tag or task_of(model.config)
    return model.push_to_hub(repo_id, processor=processor, card=card, **options)
