"""hub_configs/ says what the code and the recipes make. test_bundled.py checks our own models."""

import json
from pathlib import Path

import pytest
import torch

from transformers_grit import GritConfig, GritForCaptioning, GritForObjectDetection, GritImageProcessor
from transformers_grit.hub.release_files import read_vocabulary
from transformers_grit.model.generation_grit import default_generation_config
from transformers_grit.model.pictures.sizes import DETECTION_SIZE
from transformers_grit.model.tokenization_grit import masked_token_ids
from transformers_grit.training import load_recipe

ROOT = Path(__file__).parents[2]
RECIPES = {"grit-coco": "coco", "grit-artemis": "artemis", "grit-artemis-grounded": "artemis-grounded"}
BOOKKEEPING = ("transformers_version", "auto_map", "custom_pipelines")
DETECTOR_CLASSES = 1849


def fields(part):
    return {key: value for key, value in json.loads(part.to_json_string()).items() if key not in BOOKKEEPING}


def stored(name, file):
    values = json.loads((ROOT / "hub_configs" / name / f"{file}.json").read_text())
    return {key: value for key, value in values.items() if key not in BOOKKEEPING}


def test_every_folder_is_checked():
    folders = {path.name for path in (ROOT / "hub_configs").iterdir() if path.is_dir()}
    assert folders == {*RECIPES, "grit-detector", "grit-wide", "grit-small", "grit-mini"}


@pytest.mark.parametrize("name", RECIPES)
def test_a_captioner_is_that_of_its_recipe(name):
    options = load_recipe(ROOT / f"examples/recipes/{RECIPES[name]}.yaml").model
    config = GritConfig(architectures=["GritForCaptioning"], dtype="float32", **options.config)
    if name == "grit-coco":
        config.max_position_embeddings = 54  # the released weights have a stored table; new ones compute theirs
    assert fields(GritConfig.from_pretrained(ROOT / "hub_configs" / name)) == fields(config)
    assert stored(name, "preprocessor_config") == fields(GritImageProcessor(options.image_size))
    search = stored(name, "generation_config")
    masked = search["suppress_tokens"] if name == "grit-coco" else None
    assert search == fields(default_generation_config(config, masked))
    with torch.device("meta"):
        model = GritForCaptioning(GritConfig.from_pretrained(ROOT / "hub_configs" / name))
    assert (model.emotion_head is not None) == name.endswith("grounded")


def test_grit_coco_masks_what_the_released_vocabulary_needs(real_data):
    tokenizer = read_vocabulary(real_data / "formats/grit-vocab.json")
    assert stored("grit-coco", "generation_config")["suppress_tokens"] == masked_token_ids(tokenizer)
    assert stored("grit-coco", "config")["vocab_size"] == len(tokenizer)


def test_the_detector_has_the_released_shape():
    config = GritConfig.from_pretrained(ROOT / "hub_configs/grit-detector")
    expected = GritConfig(architectures=["GritForObjectDetection"], dtype="float32", num_labels=DETECTOR_CLASSES)
    assert fields(config) == fields(expected)
    assert stored("grit-detector", "preprocessor_config") == fields(GritImageProcessor(DETECTION_SIZE))
    with torch.device("meta"):
        assert GritForObjectDetection(config).detection_heads.class_heads[0].out_features == DETECTOR_CLASSES
