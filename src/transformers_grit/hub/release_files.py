"""Reading the authors' files."""

import json
import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..model.tokenization_grit import SPECIAL_TOKENS, GritTokenizer

# What the release pickles beside its weights: NumPy scores, and a detector's OmegaConf settings.
DISCARDED_TYPES = (
    *("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype"),
    *("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig", "omegaconf.nodes.AnyNode"),
    *("omegaconf.base.ContainerMetadata", "omegaconf.base.Metadata"),
    *("typing.Any", "builtins.dict", "builtins.list", "builtins.int"),
)


class _Discarded:
    """Is unpickled in place of each of `DISCARDED_TYPES`, so that none of their code is imported or run."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _plain_dict(*arguments: Any) -> dict[Any, Any]:
    """In place of a `defaultdict`, which PyTorch's unpickler refuses to fill. OmegaConf caches values in one."""
    return {}


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """A released model's weights. Only tensors and plain containers are unpickled."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no checkpoint file {path}.")
    stand_ins: list[Any] = [
        (_plain_dict, "collections.defaultdict"),
        *((_Discarded, name) for name in DISCARDED_TYPES),
    ]
    try:
        with torch.serialization.safe_globals(stand_ins):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # torch raises many types for a damaged file
        refused = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if refused:
            raise ValueError(f"{path} asks to run {refused[1]} when loaded, which no weights need.") from None
        raise ValueError(f"{path} is not a whole PyTorch checkpoint. Did the download finish?") from error
    weights = content.get("state_dict", content.get("model", content)) if isinstance(content, Mapping) else None
    if not isinstance(weights, Mapping) or not weights or not all(isinstance(v, Tensor) for v in weights.values()):
        raise ValueError(f"{path} is not a GRIT checkpoint: it has no tensors under 'state_dict' or 'model'.")
    # A model saved from inside DistributedDataParallel has this prefix.
    return {str(key).removeprefix("module."): tensor for key, tensor in weights.items()}


def _read_json(path: str | os.PathLike[str]) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error


def read_vocabulary(path: str | os.PathLike[str]) -> GritTokenizer:
    content = _read_json(path)
    words = content.get("itos") if isinstance(content, dict) else None
    specials = list(SPECIAL_TOKENS.values())
    if not isinstance(words, list) or words[: len(specials)] != specials or set(map(type, words)) != {str}:
        raise ValueError(f"{path} is not the release's vocab.json, whose 'itos' list starts with {specials}.")
    return GritTokenizer(words)


def read_name_table(path: str | os.PathLike[str]) -> dict[int, str]:
    """Names by id, from a JSON list, or from a map of names to ids or of ids to names."""
    content = _read_json(path)
    names: dict[int, Any]
    try:
        pairs = enumerate(content) if isinstance(content, list) else content.items()
        names = dict((value, key) if isinstance(value, int) else (int(key), value) for key, value in pairs)
    except (AttributeError, ValueError):
        names = {0: None}
    if not all(isinstance(name, str) for name in names.values()):
        raise ValueError(f"{path} must be a list of names, or map names to ids or ids to names.")
    return names


def read_names(path: str | os.PathLike[str] | None, count: int, unnamed: str) -> list[str]:
    """`count` names. Those that the file does not give are numbered."""
    names = {} if path is None else read_name_table(path)
    # Id 0 may be absent, as in VinVL's map. Fewer or higher ids mean that the file is another model's.
    if path is not None and set(names) | {0} != set(range(count)):
        raise ValueError(
            f"{path} names {len(names)} ids up to {max(names, default=0)}, but the checkpoint has {count}."
        )
    return [names.get(index, f"{unnamed}_{index}") for index in range(count)]
