"""From what a user types after `--model` to a model that is ready to run."""

import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import PreTrainedConfig
from transformers.utils import logging as transformers_logging

from ..model.configuration_grit import GritConfig
from ..model.hub_errors import first_line, quiet_retries
from ..model.image_processing_grit import GritImageProcessor
from ..model.model_card import REPOSITORY_ID
from ..model.modeling_detection import GritForObjectDetection
from ..model.modeling_grit import GritForCaptioning
from ..model.processing_grit import GritProcessor
from ..model.quantization import quantize

CONVERSION_OPTIONS = {"grit-coco": "--vocab vocab.json", "grit-detector": "--label-map CLASSES.json"}
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
JSON_FILES = (
    *("config.json", "generation_config.json", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", *PROCESSOR_FILES),
)
DTYPES = {
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def load_captioner(
    name: str | None, device: str | None = None, dtype: str | None = None
) -> tuple[GritForCaptioning, GritProcessor]:
    """Load a captioner in eval mode, with its processor. The folder's own code is never run.

    Args:
        name: A model folder or a Hub repository. `None` is the bundled model, and so is "grit-mini" unless a
            folder has that name.
        device: As PyTorch names it. The default is the accelerator, if there is one.
        dtype: One of `DTYPES`, or "int8" for the CPU. The default is that of the saved weights.
    """
    source = locate_model(name)
    if holds_detector(source):
        raise ValueError(f"{source} is a detector. `grit detect` runs it, and `grit train` makes a captioner of it.")
    model = _load(GritForCaptioning, source, device, dtype)
    processor = _load_processor(GritProcessor, source)
    if len(processor.tokenizer) < model.config.vocab_size:
        raise ValueError(
            f"The tokenizer in {source} has {len(processor.tokenizer)} entries and the model has "
            f"{model.config.vocab_size}: the tokenizer's files are missing, or are another model's."
        )
    return model, processor


def load_detector(
    name: str, device: str | None = None, dtype: str | None = None
) -> tuple[GritForObjectDetection, GritImageProcessor]:
    """Like `load_captioner`, for a detector and its image processor."""
    source = locate_model(name)
    if not holds_detector(source):
        raise ValueError(
            f"{source} is a captioner, which has no class heads. `grit convert` reads the authors' detectors."
        )
    return _load(GritForObjectDetection, source, device, dtype), _load_processor(GritImageProcessor, source)


def holds_detector(source: str) -> bool:
    try:
        return GritConfig.from_pretrained(source).is_detector
    except StrictDataclassError as error:
        raise ValueError(f"The config of {source} is not valid: {' '.join(str(error).split())}") from error


def _load(model_class: Any, source: str, device: str | None, dtype: str | None) -> Any:
    if dtype == "int8":
        return quantize(_load(model_class, source, device or "cpu", "float32"))
    if dtype is not None and dtype not in DTYPES:
        raise ValueError(f"dtype is {dtype!r}; it must be one of {', '.join(DTYPES)}, int8.")
    target = _usable_device(device)
    return load_whole_model(model_class, source, dtype="auto" if dtype is None else DTYPES[dtype]).to(target)


def _load_processor(processor_class: Any, source: str) -> Any:
    if Path(source).is_dir() and not any((Path(source) / name).is_file() for name in PROCESSOR_FILES):
        raise FileNotFoundError(f"The model folder {source} is incomplete: it has no {' or '.join(PROCESSOR_FILES)}.")
    try:
        return processor_class.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # tokenizers raises plain exceptions
        raise OSError(f"The processor or tokenizer of {source} can't be loaded: {first_line(error)}") from error


def _require_readable_json(folder: Path) -> None:
    """Transformers passes over a broken generation config, and names no file when a tokenizer's is broken."""
    for path in (folder / name for name in JSON_FILES if (folder / name).exists()):
        try:
            is_object = isinstance(json.loads(path.read_bytes()), dict)
        except ValueError:
            is_object = False
        if not is_object:
            raise OSError(f"{path} is damaged or cut short. Copy or download the model again.")


def _usable_device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on how PyTorch was built
        raise ValueError(f"The device {name!r} can't be used: {str(error).splitlines()[0]}") from error


def locate_model(name: str | None) -> str:
    """The folder or Hub repository of the GRIT model that `name` stands for."""
    source = _locate(name)
    _require_grit(source)
    return source


def names_bundled(name: str) -> bool:
    return name == "grit-mini" and not Path(name).is_dir()


def _locate(name: str | None) -> str:
    if name is None or names_bundled(name):
        from .bundled import grit_mini

        return str(grit_mini())
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise FileNotFoundError(f"{name} is not a model folder: it has no config.json.")
        _require_readable_json(path)
        return str(path)
    if path.exists():
        raise NotADirectoryError(f"{name} is a file, not a model folder. `grit convert` reads the authors' .pth.")
    if name in CONVERSION_OPTIONS:
        raise FileNotFoundError(
            f"There is no folder {name}. Download the authors' files, then run "
            f"`grit convert CHECKPOINT {CONVERSION_OPTIONS[name]} --output {name}`."
        )
    if not REPOSITORY_ID.fullmatch(str(name)):
        raise FileNotFoundError(f"There is no model folder {name}.")
    return str(name)


def _require_grit(source: str) -> None:
    try:
        with quiet_retries():
            fields, _ = PreTrainedConfig.get_config_dict(source)
    except OSError as error:
        if Path(source).is_dir():
            raise
        raise OSError(
            f"There is no model folder {source}, and the Hub did not give that model: {first_line(error)}"
        ) from error
    if fields.get("model_type") != GritConfig.model_type:
        raise ValueError(f"{source} is not a GRIT model: its model_type is {fields.get('model_type')!r}.")


def load_whole_model(model_class: Any, source: str, allowed: tuple[str, ...] = (), **options: Any) -> Any:
    """`from_pretrained`, where a weight that does not load is an error unless its name starts as one in `allowed`.

    Transformers only warns about missing weights, and fills them with random numbers.
    """
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()  # its own report would list the allowed weights too
    try:
        # Wrong shapes are let through here so that they are named below.
        model, report = model_class.from_pretrained(
            source, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    except SafetensorError as error:
        raise OSError(f"The weights in {source} are damaged: {error}") from error
    finally:
        transformers_logging.set_verbosity(verbosity)
    faults = {
        "missing": report["missing_keys"],
        "of another shape": [key for key, *_ in report["mismatched_keys"]],
        "left over": report["unexpected_keys"],
    }
    faults = {fault: [key for key in keys if not key.startswith(allowed)] for fault, keys in faults.items()}
    if found := [f"{len(keys)} {fault}, such as {min(keys)}" for fault, keys in faults.items() if keys]:
        raise ValueError(f"The weights in {source} don't fit the model of its config: {'; '.join(found)}.")
    return model
