"""Finds damage within tensor files. Safetensors has no checksums of its own."""

import re
import zipfile
import zlib
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

NORM_WEIGHTS = r".*norm[^.]*\.weight"


def checksum_of_tensor(tensor: Tensor) -> str:
    return str(zlib.crc32(tensor.numpy().data))


def has_sound_tensors(path: Path, never_zero: str) -> bool:
    """Whether each tensor has the checksum that the metadata holds under its name.

    Older files hold none. In those, a tensor whose name matches `never_zero` must not be all zeros.
    """
    try:
        with safe_open(path, framework="pt") as file:
            expected, names = file.metadata() or {}, file.keys()
            return all(
                checksum_of_tensor(file.get_tensor(name)) == expected[name]
                if name in expected
                else not re.fullmatch(never_zero, name) or file.get_tensor(name).any()
                for name in names
            )
    except (SafetensorError, FileNotFoundError):
        return False


def _is_sound_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, FileNotFoundError):
        return False


def damaged_without_checksums(checkpoint: Path) -> Path | None:
    """What can be told of an older checkpoint, unless FSDP wrote it."""
    if any(checkpoint.glob("pytorch_model_fsdp*")):
        return None
    weights, optimizer = checkpoint / "model.safetensors", checkpoint / "optimizer.bin"
    if not has_sound_tensors(weights, NORM_WEIGHTS):
        return weights
    return None if _is_sound_archive(optimizer) else optimizer
