"""Writes a model that was trained on frozen towers into the package: python scripts/bundle.py FOLDER NAME"""

import argparse
import json
import os
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from transformers_grit import GritForCaptioning, GritImageProcessor, GritProcessor
from transformers_grit.bundled.models import BUNDLED_MODELS, SETTINGS, TOWERS, WEIGHTS
from transformers_grit.hub.weights import load_whole_model


def _halved(tensor: Tensor) -> Tensor:
    return tensor.half() if tensor.is_floating_point() else tensor


def split(folder: str | os.PathLike[str], bundle: Path) -> None:
    """The reverse of `bundled.models.join`, for a model trained on frozen towers. The weights are stored in fp16."""
    model = load_whole_model(GritForCaptioning, os.fspath(folder))
    processor = GritProcessor.from_pretrained(folder, trust_remote_code=False)
    config, defaults = model.config.to_dict(), type(model.config)().to_dict()
    derived = {"backbone_config", "region_config", "architectures", "dtype", "_name_or_path"}
    generation = model.generation_config.to_diff_dict()
    settings = {
        "config": {key: config[key] for key in defaults.keys() - derived if config[key] != defaults[key]},
        "generation_config": {key: value for key, value in generation.items() if key != "transformers_version"},
        "image_size": processor.image_processor.size,
        "vocabulary": processor.tokenizer.convert_ids_to_tokens(range(len(processor.tokenizer))),
    }
    images = processor.image_processor
    if images.image_mean != GritImageProcessor().image_mean:
        settings["normalization"] = {"image_mean": images.image_mean, "image_std": images.image_std}
    if processor.tokenizer.infers_articles:
        settings["tokenizer"] = {"infers_articles": True}
    trained = {name: _halved(tensor) for name, tensor in model.state_dict().items() if not name.startswith(TOWERS)}
    save_file(trained, bundle / WEIGHTS)
    (bundle / SETTINGS).write_text(json.dumps(settings, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a model folder")
    parser.add_argument("name", choices=BUNDLED_MODELS)
    arguments = parser.parse_args()
    split(arguments.folder, BUNDLED_MODELS[arguments.name].bundle)
