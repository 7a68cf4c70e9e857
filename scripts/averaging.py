"""Averages captioners that come from one model, which often scores better than any of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers_grit import GritForCaptioning

# A model from before `backbone_class_token` equals one with zeros there.
ZERO_IF_MISSING = "grid_network.token_proj.weight"


def average(model: Any, processor: Any, others: Sequence[Path]) -> Any:
    """Make `model` the mean of itself and the models in these folders."""
    own, states = model.state_dict(), [GritForCaptioning.from_pretrained(folder).state_dict() for folder in others]
    if unlike := {name for state in states for name in own.keys() ^ state.keys()} - {ZERO_IF_MISSING}:
        raise ValueError(f"Not every model has {min(unlike)}.")
    states.append(own)
    model.load_state_dict({name: sum(state.get(name, 0) for state in states) / len(states) for name in own})
    return processor
