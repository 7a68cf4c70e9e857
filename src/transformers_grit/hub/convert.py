"""The authors' checkpoints as model folders."""

import errno
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from ..files import new_folder, require_unused
from ..model.configuration_grit import GritConfig
from ..model.generation_grit import default_generation_config
from ..model.image_processing_grit import GritImageProcessor
from ..model.modeling_detection import GritForObjectDetection
from ..model.modeling_grit import GritForCaptioning
from ..model.network.swin_windows import relative_position_index
from ..model.pictures.sizes import DETECTION_SIZE
from ..model.processing_grit import GritProcessor
from ..model.tokenization_grit import masked_token_ids
from .release_files import read_checkpoint, read_names, read_vocabulary
from .release_keys import CLASS_EMBEDDING, POSITION_INDEX, POSITION_TABLE, UNUSED, listed_keys, release_key

FilePath = str | os.PathLike[str]


def _length(weights: Mapping[str, Tensor], key: str, default: int, axis: int = 0) -> int:
    """A size to build the model with. A missing or misshapen tensor is reported when the model is filled."""
    return weights[key].shape[axis] if key in weights and weights[key].ndim > axis else default


def is_detector(weights: Mapping[str, Tensor]) -> bool:
    return any(key.startswith("det_module.") for key in weights)


def convert_weights(weights: Mapping[str, Tensor]) -> GritForCaptioning:
    """The captioner that these weights belong to. A key that is unknown, missing or misshapen is an error."""
    config = GritConfig(
        grid_memory_slots=_length(weights, "grid_net.layers.0.mhatt.attention.m_k", 0, axis=1),
        vocab_size=_length(weights, "cap_generator.word_emb.weight", GritConfig.vocab_size),
        # The release's table is noise that training never changed, so it is a weight. Its row 0 is for padding.
        max_position_embeddings=max(_length(weights, POSITION_TABLE, 0) - 1, 1),
    )
    return _filled(GritForCaptioning, config, weights, "captioner")


def convert_detector_weights(
    weights: Mapping[str, Tensor], label_map: FilePath | None = None, attribute_names: FilePath | None = None
) -> GritForObjectDetection:
    """The detector that these weights belong to, with an attribute head if they have one."""
    weights = {key.replace("det_module.attr_head.", "attr_head."): tensor for key, tensor in weights.items()}
    labels = read_names(label_map, _length(weights, "det_module.class_embed.0.weight", 1), "class")
    config = GritConfig(id2label=dict(enumerate(labels)), label2id={name: i for i, name in enumerate(labels)})
    if any(key.startswith("attr_head.") for key in weights):
        config.attributes = read_names(
            attribute_names, _length(weights, "attr_head.attr_linear2.weight", 1), "attribute"
        )
        config.attribute_embed_dim = _length(weights, CLASS_EMBEDDING, 1, axis=1)
        config.attribute_hidden_size = _length(weights, "attr_head.attr_linear1.weight", 1)
        if _length(weights, CLASS_EMBEDDING, 0) > len(labels):  # no prediction looks up a row past the last class
            weights[CLASS_EMBEDDING] = weights[CLASS_EMBEDDING][: len(labels)]
    elif attribute_names is not None:
        raise ValueError(f"This detector has no attribute head for the names in {attribute_names}.")
    return _filled(GritForObjectDetection, config, weights, "detector", prefix="detector.")


def _filled(model_class: Any, config: GritConfig, weights: Mapping[str, Tensor], kind: str, prefix: str = "") -> Any:
    """`prefix` is what a captioner's file has before these keys."""
    with torch.device("meta"):
        model = model_class(config)

    converted, used, misshapen = {}, set(), []
    for name, expected in model.state_dict().items():
        key, third = release_key(name)
        key = key.removeprefix(prefix)
        used.add(key)
        if key not in weights:
            continue
        shape = tuple(expected.shape) if third is None else (3 * len(expected), *expected.shape[1:])
        if weights[key].shape != shape:
            misshapen.append(f"{key} is {tuple(weights[key].shape)}, not {shape}")
            continue
        converted[name] = weights[key] if third is None else weights[key].chunk(3)[third]
    tables = {key for key in weights if POSITION_INDEX.fullmatch(prefix + key)}
    derived = relative_position_index(config.swin_window_size)
    altered = [key for key in tables if not torch.equal(weights[key].long(), derived)]
    unknown = [key for key in weights.keys() - used - tables if not UNUSED.fullmatch(prefix + key)]
    problems = [
        *listed_keys("unknown keys", unknown),
        *listed_keys("missing keys", used - weights.keys()),
        *listed_keys("wrong shapes", misshapen),
        *listed_keys("altered fixed tables", altered),
    ]
    if problems:
        raise ValueError(f"This is not a released GRIT {kind}. It has\n  " + "\n  ".join(problems))
    for name, tensor in converted.items():  # safetensors can't save views of one tensor
        converted[name] = tensor.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    model.load_state_dict(converted, assign=True)
    return model.eval()


def convert_checkpoint(
    checkpoint: FilePath,
    vocab: FilePath | None,
    output: FilePath,
    label_map: FilePath | None = None,
    attribute_names: FilePath | None = None,
) -> GritConfig:
    """Write the model folder `output`, which must be new or empty, from a released `.pth`.

    Args:
        vocab: A captioner's `vocab.json`. The default is the one beside the checkpoint.
        label_map: A detector's class names, as JSON. `attribute_names` are those of its attributes.
    """
    require_unused(output)
    model, processor = convert_release(checkpoint, vocab, label_map, attribute_names)
    with new_folder(output) as folder:
        save_model(model, processor, folder)
    return model.config


def convert_release(
    checkpoint: FilePath, vocab: FilePath | None, label_map: FilePath | None, attribute_names: FilePath | None
) -> tuple[Any, Any]:
    """The model in a released `.pth`, and its processor."""
    tokenizer = None if vocab is None else read_vocabulary(vocab)
    weights = read_checkpoint(checkpoint)
    model: Any
    if is_detector(weights):
        if vocab is not None:
            raise ValueError(f"{checkpoint} holds a detector, not a captioner: it takes --label-map, and no --vocab.")
        model = convert_detector_weights(weights, label_map, attribute_names)
        processor: Any = GritImageProcessor(size=DETECTION_SIZE)
    else:
        if label_map or attribute_names:
            raise ValueError(f"{checkpoint} holds a captioner, which has no classes or attributes to name.")
        vocab = vocab or Path(checkpoint).with_name("vocab.json")
        if not Path(vocab).is_file():
            raise ValueError("A checkpoint holds no vocabulary: give the release's data/vocab.json with --vocab.")
        tokenizer = tokenizer or read_vocabulary(vocab)
        model = convert_weights(weights)
        if len(tokenizer) != model.config.vocab_size:
            raise ValueError(f"{vocab} has {len(tokenizer)} words, but {checkpoint} has {model.config.vocab_size}.")
        model.generation_config = default_generation_config(model.config, masked_token_ids(tokenizer))
        processor = GritProcessor(GritImageProcessor(), tokenizer)
    return model, processor


def save_model(model: Any, processor: Any, folder: Path) -> None:
    try:
        model.save_pretrained(folder)
    except SafetensorError as error:  # it has the system's error only in its text
        number = re.search(r"os error (\d+)", str(error))
        code = int(number[1]) if number else errno.EIO
        raise OSError(code, f"The weights can't be written: {os.strerror(code)}") from error
    processor.save_pretrained(folder)
