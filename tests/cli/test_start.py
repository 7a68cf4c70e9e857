import subprocess
import sys
from typing import get_args

import pytest
import torch
from pydantic import BaseModel

from transformers_grit.bundled.models import BUNDLED_MODELS, DEFAULT_MODEL
from transformers_grit.cli.options import BUNDLED_NAMES
from transformers_grit.cli.recipe_keys import recipe_keys
from transformers_grit.hub.loading import load_captioner
from transformers_grit.training import DetectionRecipe, Recipe

WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, transformers=None); import grit_command as c; c.main()"


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [(["train", "--help"], 0, "--hide-features"), (["caption", "--batch-size", "0"], 2, "Invalid value")],
)
def test_help_and_a_wrong_flag_need_no_pytorch(arguments, status, text):
    result = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True, text=True)
    assert (result.returncode, text in result.stdout + result.stderr) == (status, True), result.stderr


def test_the_help_has_every_key_of_a_recipe():
    repeats = ("stages", "validation_data")

    def keys(options, prefix=""):
        for name, field in options.model_fields.items():
            yield prefix + name
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, BaseModel) and name not in repeats:
                    yield from keys(kind, f"{name}.")

    listed = {key for _, meanings in recipe_keys() for key in meanings}
    declared = {key for key in {*keys(Recipe), *keys(DetectionRecipe)} if not key.startswith("exclude.")}
    assert listed == declared | {"stages.N.name", "exclude.splits"}


def test_the_help_names_the_bundled_models():
    assert (BUNDLED_NAMES[0], set(BUNDLED_NAMES)) == (DEFAULT_MODEL, set(BUNDLED_MODELS))


@pytest.mark.parametrize(
    ("dtype", "capabilities", "warns"),
    [("bfloat16", {"avx2": True}, True), ("bfloat16", {"amx_bf16": True}, False), ("float32", {}, False)],
)
def test_bfloat16_warns_on_a_cpu_without_it(tiny_folder, monkeypatch, caplog, dtype, capabilities, warns):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    load_captioner(str(tiny_folder), "cpu", dtype)
    assert ("will be slow" in caplog.text) == warns
