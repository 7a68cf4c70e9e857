"""However a global batch is split, the update is the same."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from transformers_grit.data import EMOTIONS
from transformers_grit.training import DetectionRecipe, train

NO_DROPOUT = {"dropout": 0, "region_dropout": 0, "swin_drop_path": 0}


@pytest.fixture
def split_recipe(make_recipe):
    # 21 photos in tens leave a last batch of one, which only one process or part gets.
    config = NO_DROPOUT | {"emotions": EMOTIONS, "grid_class_token": True}
    stages = [{"max_steps": 3}, {"objective": "self_critical", "max_steps": 1}]
    return lambda name, **changes: make_recipe(
        name, config, batch_size=10, augment=True, learning_rate=1e-6, stages=stages, **changes
    )


@pytest.fixture
def assert_same_updates(split_recipe, baseline, tmp_path, read_log):
    def check(name):
        train(split_recipe(baseline))
        for stage in ("1-cross_entropy", "2-self_critical"):
            # Adam's first moments are the gradients. Its steps would hide a wrong scale and blow up rounding.
            ours, plain = (
                torch.load(next((tmp_path / run / stage).glob("checkpoint-*/optimizer.bin")))["state"].values()
                for run in (name, baseline)
            )
            ours, plain = (torch.cat([state["exp_avg"].flatten() for state in states]) for states in (ours, plain))
            assert plain.norm() > 0
            assert (ours - plain).norm() < 2e-3 * plain.norm()
            for split in ("train", "validation"):
                ours, plain = (read_log(tmp_path / run, split, stage) for run in (name, baseline))
                assert ours == [pytest.approx(record, rel=1e-3, abs=1e-5) for record in plain]

    return check


def test_accumulation_and_checkpointing(split_recipe, assert_same_updates):
    train(split_recipe("parts", accumulation=3, gradient_checkpointing=True, num_workers=1))
    assert_same_updates("parts")


def test_two_processes(split_recipe, recipe_file, assert_same_updates, two_processes):
    recipe = recipe_file(split_recipe("two", accumulation=2))
    result = subprocess.run([sys.executable, *two_processes, "train", recipe], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 1
    assert_same_updates("two")


def test_fsdp_with_a_resume(make_recipe, detector_folder, box_data, recipe_file, two_processes, tmp_path, read_log):
    def recipes(name):
        # A frozen extractor runs once for each size of photo, and the two processes get three photos and two.
        stages = [{"max_steps": 3}, {"objective": "self_critical", "max_steps": 2, "freeze": "extractor"}]
        shared = {"batch_size": 5, "learning_rate": 1e-4, "save_every": 1, "log_every": 1, "max_validation_images": 2}
        detector = {"model": {"pretrained": detector_folder, "config": NO_DROPOUT}, "data": box_data, "max_steps": 2}
        return [
            make_recipe(f"{name}-captioner", NO_DROPOUT, stages=stages, **shared),
            DetectionRecipe(output_dir=tmp_path / f"{name}-detector", objective="detection", **detector, **shared),
        ]

    sharded = recipes("sharded")
    sharded[1].mixed_precision, sharded[1].accumulation, sharded[1].gradient_checkpointing = "bf16", 2, True
    launcher = [sys.executable, *two_processes[:-2], Path(__file__).with_name("sharded_training.py")]
    result = subprocess.run([*launcher, *map(recipe_file, sharded)], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    for recipe in recipes("plain"):
        train(recipe)
    for kind, stage, tolerance in [("captioner", "1-*", 1e-4), ("captioner", "2-*", 1e-3), ("detector", "1-*", 2e-2)]:
        ours, plain = (
            [record["loss"] for record in read_log(tmp_path / f"{name}-{kind}", "train", stage)]
            for name in ("sharded", "plain")
        )
        assert ours == pytest.approx(plain, rel=tolerance, abs=1e-5)
