import json
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from transformers_grit.training import Recipe


@pytest.fixture
def make_recipe(tmp_path, tiny_folder, colour_data):
    """A short run of the tiny captioner on the colour photos; keyword arguments change the recipe."""

    def make(name="run", config=None, **changes):
        values = {
            "output_dir": tmp_path / name,
            "data": colour_data[0],
            "validation_data": colour_data[1],
            "model": {
                "pretrained": tiny_folder,
                "config": config or {},
                "image_size": {"max_height": 72, "max_width": 72},
            },
            "max_steps": 3,
            "batch_size": 6,
            "learning_rate": 1e-3,
            "log_every": 1,
        }
        return Recipe(**values | changes)

    return make


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """The folder of the run that a module's tests compare with. The first trains it, and the others find it done."""
    return tmp_path_factory.mktemp("baseline")


@pytest.fixture
def recipe_file(tmp_path):
    def write(recipe):
        path = tmp_path / f"{Path(recipe.output_dir).name}.yaml"
        path.write_text(yaml.safe_dump(recipe.model_dump(mode="json", exclude_unset=True)))
        return path

    return write


@pytest.fixture
def read_log():
    def read(output_dir, split, stage="1-*"):
        [path] = output_dir.glob(f"{stage}/log.jsonl")
        return [record for record in map(json.loads, path.read_text().splitlines()) if record.pop("split") == split]

    return read


@pytest.fixture
def last_state():
    """The weights and Adam's moments in a run's last checkpoint."""

    def read(output_dir):
        checkpoint = max(output_dir.glob("*/checkpoint-*"))
        moments = torch.load(checkpoint / "optimizer.bin")["state"]
        flat = {f"{index}.{name}": value for index, state in moments.items() for name, value in state.items()}
        return load_file(checkpoint / "model.safetensors"), flat

    return read
