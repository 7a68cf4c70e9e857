"""Loads a model's weights whole, or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError
from transformers.utils import logging as transformers_logging

from .revisions import revision_of


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Hides transformers' remarks on a config and on weights that did not load, for a caller that checks them."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)


def load_whole_model(model_class: Any, source: str, allowed: tuple[str, ...] = (), **options: Any) -> Any:
    """`from_pretrained`, where a weight that does not load is an error unless its name starts as one in `allowed`.

    Transformers only warns about missing weights, and fills them with random numbers.
    """
    try:
        with quiet_loading():  # wrong shapes are let through here so that they are named below
            model, report = model_class.from_pretrained(
                source, revision=revision_of(source), output_loading_info=True, ignore_mismatched_sizes=True, **options
            )
    except SafetensorError as error:
        raise OSError(f"The weights in {source} are damaged: {error}") from error
    faults = {
        "missing": report["missing_keys"],
        "of another shape": [key for key, *_ in report["mismatched_keys"]],
        "left over": [key for key in report["unexpected_keys"] if not key.endswith(".num_batches_tracked")],
    }
    faults = {fault: [key for key in keys if not key.startswith(allowed)] for fault, keys in faults.items()}
    if found := [f"{len(keys)} {fault}, such as {min(keys)}" for fault, keys in faults.items() if keys]:
        raise ValueError(f"The weights in {source} don't fit the model of its config: {'; '.join(found)}.")
    return model
