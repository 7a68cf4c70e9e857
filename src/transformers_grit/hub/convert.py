"""The authors' checkpoints as model folders."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..model.caption_generator import sinusoids
from ..model.configuration_grit import GritConfig
from ..model.generation_grit import default_generation_config
from ..model.image_processing_grit import DETECTION_SIZE, GritImageProcessor
from ..model.modeling_detection import GritForObjectDetection
from ..model.modeling_grit import GritForCaptioning
from ..model.processing_grit import GritProcessor
from ..model.swin_windows import relative_position_index
from ..model.tokenization_grit import masked_token_ids
from .folders import new_folder, require_unused
from .release_files import read_checkpoint, read_names, read_vocabulary
from .release_keys import POSITION_INDEX, POSITION_TABLE, UNUSED, listed_keys, release_key

FilePath = str | os.PathLike[str]


def _equals_derived(key: str, tensor: Tensor, config: GritConfig) -> bool:
    if key == POSITION_TABLE:
        tensor, derived = tensor[1:], sinusoids(torch.arange(1, len(tensor)), config.hidden_size)
    else:
        derived = relative_position_index(config.swin_window_size)
    return tensor.shape == derived.shape and torch.allclose(tensor.float(), derived.float(), atol=1e-2)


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
        config.attribute_embed_dim = _length(weights, "attr_head.od_cls_embed.weight", 1, axis=1)
        config.attribute_hidden_size = _length(weights, "attr_head.attr_linear1.weight", 1)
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
    tables = {key for key in weights if key == POSITION_TABLE or POSITION_INDEX.fullmatch(prefix + key)}
    altered = [key for key in tables if not _equals_derived(key, weights[key], config)]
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
    with new_folder(output) as folder:
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
    return model.config
