"""The folder of `grit train --lora`: PEFT's files, the settings of the adapted model, and the name of its base.

Transformers' own loading of adapters can't grow the base's vocabulary, and would keep the base's generation config.
"""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.utils import CONFIG_NAME, GENERATION_CONFIG_NAME, cached_file

from .configuration_grit import GritConfig

BASE_FILE = "grit_adapter.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_FILES = (BASE_FILE, ADAPTER_CONFIG, ADAPTER_WEIGHTS)
ACCESS_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")
# The package lists its bundled models here, each with the function that gives its folder.
NAMED_BASES: dict[str, Callable[[], Path]] = {}


def fingerprint(model: Any) -> float:
    """Tells one base from another. It is no hash, as merged weights differ in their last bits between machines."""
    return sum(float(weight.detach().double().abs().sum()) for weight in model.caption_generator.parameters())


def file_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of `from_pretrained`'s options that say where a repository's files are."""
    return {name: options[name] for name in (*ACCESS_OPTIONS, "revision", "subfolder") if name in options}


def find_adapter(source: str | os.PathLike[str] | None, **options: Any) -> Path | None:
    """The local folder with the adapter's files, if that is what this folder or repository holds."""
    if source is None or Path(source).is_file():
        return None
    quiet = {
        f"_raise_exceptions_for_{fault}": False for fault in ("gated_repo", "missing_entries", "connection_errors")
    }
    if cached_file(source, BASE_FILE, **options, **quiet) is None:
        return None
    needed = [cached_file(source, name, **options) for name in (*ADAPTER_FILES, CONFIG_NAME, GENERATION_CONFIG_NAME)]
    return Path(needed[0]).parent


def read_base(folder: Path) -> tuple[str, float]:
    try:
        stored = json.loads((folder / BASE_FILE).read_bytes())
        return str(stored["base"]), float(stored["fingerprint"])
    except (ValueError, KeyError, TypeError):
        raise OSError(f"{folder / BASE_FILE} is damaged or cut short. Copy or download the adapter again.") from None


def merged_weights(
    captioner_class: Any, folder: Path, config: GritConfig, options: dict[str, Any]
) -> dict[str, Tensor]:
    """The base's weights with the adapter in `folder` merged into them, for a model of the adapter's `config`."""
    try:
        from peft import PeftModel
    except ImportError:
        raise ImportError(f"{folder} holds an adapter, which needs PEFT: pip install peft") from None

    name, expected = read_base(folder)
    try:
        source = NAMED_BASES[name]() if name in NAMED_BASES else name
        access = {key: options[key] for key in ACCESS_OPTIONS if key in options}
        base = captioner_class.from_pretrained(source, dtype=torch.float32, **access)
    except OSError as error:
        raise OSError(
            f"The adapter in {folder} needs its base model, {name}. If that has moved, correct it in {BASE_FILE}; a "
            f"bundled model needs `import transformers_grit`. ({str(error).splitlines()[0]})"
        ) from error
    if not math.isclose(fingerprint(base), expected, rel_tol=1e-7):
        raise ValueError(f"{name} has other weights than the model that the adapter in {folder} was trained on.")
    with torch.random.fork_rng(devices=[]):  # the adapter replaces all that these draw
        base.resize_token_embeddings(config.vocab_size, mean_resizing=False)
        merged = PeftModel.from_pretrained(base, folder, torch_device="cpu").merge_and_unload()
    dropped = () if config.confidence_head else ("confidence_head.",)
    return {key: weight for key, weight in merged.state_dict().items() if not key.startswith(dropped)}
