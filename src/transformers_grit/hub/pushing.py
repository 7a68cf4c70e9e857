"""Publishes a model folder."""

import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CommitInfo, ModelCard

from ..model.adapters import ADAPTER_FILES, find_adapter, read_base
from .adapters import is_public, save_settings
from .cards import keep_hub_datasets
from .loading import find_model, load_model
from .model_card import CARD, GENERATED, task_of
from .publishing import Repository, push_model

logger = logging.getLogger(__name__)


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
    if (adapter := find_adapter(stored.source)) is not None:
        base, _ = read_base(adapter)
        if is_public(base):
            return _push_adapter(adapter, model, processor, card, repo_id, **options)
        logger.info("Others could not load the adapter's base, %s, so the merged model is sent.", base)
    return push_model(model, repo_id, processor=processor, card=card, **options)


def _push_adapter(
    adapter: Path, model: Any, processor: Any, card: ModelCard | None, repo_id: str, **options: Any
) -> CommitInfo:
    message, description = options.pop("commit_message", None), options.pop("commit_description", None)
    repository = Repository(repo_id, **options)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ADAPTER_FILES:
            shutil.copyfile(adapter / name, Path(scratch, name))
        save_settings(model, Path(scratch))
        processor.save_pretrained(scratch)
        if card is not None:
            card.save(Path(scratch, CARD))
        return repository.commit(Path(scratch), message, description)
