import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from filelock import FileLock

from transformers_grit.training import train
from transformers_grit.training.loop import StageTrainer
from transformers_grit.training.run_folder import StageFolder


class KilledError(BaseException):
    pass


def on_call(monkeypatch, owner, name, number, action):
    """Run `action` right after the given call of a method."""
    original, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        result = original(*args, **kwargs)
        calls.append(name)
        if len(calls) == number:
            action(*args)
        return result

    monkeypatch.setattr(owner, name, wrapper)


def interrupt(*_):
    raise KilledError


@pytest.fixture
def long_recipe(make_recipe):
    stages = [{"max_steps": 7}, {"objective": "self_critical", "max_steps": 2, "save_every": 1}]
    return lambda name, **changes: make_recipe(
        name, **{"stages": stages, "augment": True, "save_every": 3, "schedule": "cosine", "warmup_steps": 1} | changes
    )


@pytest.fixture
def assert_identical(tmp_path, last_state, read_log):
    def check(first, second):
        torch.testing.assert_close(last_state(tmp_path / first), last_state(tmp_path / second), rtol=0, atol=0)
        weights = [(tmp_path / name / "model/model.safetensors").read_bytes() for name in (first, second)]
        assert weights[0] == weights[1]
        assert read_log(tmp_path / first, "train") == read_log(tmp_path / second, "train")

    return check


def test_interrupted_again_and_again_equals_uninterrupted(
    long_recipe, monkeypatch, assert_identical, baseline, tmp_path
):
    # In mid-epoch; during the save that follows an evaluation; in the second stage.
    for owner, name, number, left in [
        (StageTrainer, "_update", 4, "1-*/checkpoint-3"),
        (Accelerator, "save_state", 1, "1-*/checkpoint-3"),
        (StageTrainer, "_update", 6, "2-*/checkpoint-1"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(KilledError):
            on_call(patch, owner, name, number, interrupt)
            train(long_recipe("broken"))
        assert len(list((tmp_path / "broken").glob(left))) == 1
    train(long_recipe("broken"))
    train(long_recipe(baseline))
    assert_identical("broken", baseline)


def test_a_real_kill_during_a_save_loses_only_that_save(
    long_recipe, recipe_file, tmp_path, assert_identical, baseline
):
    script = (
        "import os, signal, sys, torch\n"
        "from transformers_grit.training import load_recipe, train\n"
        f"torch.set_num_threads({torch.get_num_threads()})\n"
        "save, saves = torch.save, []\n"
        "def dying_save(content, path, *args, **kwargs):\n"
        "    save(content, path, *args, **kwargs)\n"
        "    saves.extend([path] * str(path).endswith('optimizer.bin'))\n"
        "    if len(saves) == 3:\n"
        "        os.truncate(path, 100)\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "torch.save = dying_save\n"
        "train(load_recipe(sys.argv[1]))\n"
    )
    result = subprocess.run([sys.executable, "-c", script, recipe_file(long_recipe("killed"))], capture_output=True)
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert {path.name for path in (tmp_path / "killed").glob("1-*/checkpoint-*")} == {"checkpoint-3", "checkpoint-4"}
    train(long_recipe("killed"))
    train(long_recipe(baseline))
    assert_identical("killed", baseline)


def test_a_stream_resumes_in_mid_epoch(make_recipe, colour_data, monkeypatch, assert_identical):
    data = {"path": colour_data[0], "streaming": True}
    recipe = lambda name: make_recipe(name, data=data, max_steps=6, save_every=2)  # noqa: E731
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        on_call(patch, StageTrainer, "_update", 3, interrupt)
        train(recipe("broken"))
    train(recipe("broken"))
    train(recipe("whole"))
    assert_identical("broken", "whole")


def test_a_kill_after_the_last_checkpoint_loses_nothing(make_recipe, monkeypatch, tmp_path):
    recipe = make_recipe(max_steps=1, freeze="extractor")
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        on_call(patch, StageFolder, "save_checkpoint", 1, interrupt)
        train(recipe)
    best = (tmp_path / "run/1-cross_entropy/best-1/model.safetensors").read_bytes()
    half_copied = tmp_path / "run/.model.0123abcd.partial"
    half_copied.mkdir()
    monkeypatch.setattr(StageTrainer, "_update", interrupt)
    assert (train(recipe) / "model.safetensors").read_bytes() == best
    assert not half_copied.exists()


def test_a_run_resumes_in_fp16(make_recipe, monkeypatch, tmp_path):
    options = {"max_steps": 3, "save_every": 1, "freeze": "extractor", "max_validation_images": 2}
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        on_call(patch, StageTrainer, "_update", 2, interrupt)
        train(make_recipe(**options))
    AcceleratorState._reset_state()
    accelerator = Accelerator(cpu=True, mixed_precision="fp16")
    # Accelerate sets up fp16 only on GPUs. This scale overflows, so each step is skipped and halves it.
    accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu", init_scale=2.0**40)
    monkeypatch.setattr("transformers_grit.training.run._accelerator", lambda _: accelerator)
    train(make_recipe(mixed_precision="fp16", **options))
    assert torch.load(tmp_path / "run/1-cross_entropy/checkpoint-3/scaler.pt")["scale"] == 2.0**38


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:50])


@pytest.fixture
def short_recipe(make_recipe):
    options = {"max_steps": 4, "save_every": 1, "log_every": 4, "freeze": "extractor", "max_validation_images": 2}
    return lambda name, **changes: make_recipe(name, **options | {"batch_size": 2} | changes)


@pytest.fixture
def stopped(short_recipe, monkeypatch, tmp_path):
    """The stage folder of a run that was stopped after its third step, between two lines of its log."""
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        on_call(patch, StageFolder, "save_checkpoint", 3, interrupt)
        train(short_recipe("broken"))
    return tmp_path / "broken/1-cross_entropy"


def test_after_damage_and_a_full_disk_a_run_ends_as_an_unbroken_one(
    stopped, short_recipe, recipe_file, grit, room_for, assert_identical
):
    shutil.copytree(stopped / "checkpoint-2", stopped / "checkpoint-2.bak")
    zero_second_half(stopped / "checkpoint-3/model.safetensors")
    recipe = recipe_file(short_recipe("broken"))
    with room_for(200_000):
        run = grit("train", recipe)
    assert "checkpoint-3/model.safetensors is damaged. Going back to step 2" in run.err
    assert run.error.startswith("grit: The disk is full") and "\n" not in run.error
    assert not grit("train", recipe).error
    assert sorted(path.name for path in stopped.glob("checkpoint-*")) == ["checkpoint-2.bak", "checkpoint-4"]
    train(short_recipe("whole"))
    assert_identical("broken", "whole")


def test_each_damaged_file_of_a_checkpoint_is_named(stopped, short_recipe):
    shutil.rmtree(stopped / "checkpoint-2")
    progress = stopped / "checkpoint-3/progress.json"
    older = {key: value for key, value in json.loads(progress.read_text()).items() if key != "checksums"}
    for names in (["model.safetensors", "optimizer.bin", "progress.json"], ["model.safetensors", "optimizer.bin"]):
        for path in (progress.with_name(name) for name in names):
            whole = path.read_bytes()
            for damage in (zero_second_half, cut_short, Path.unlink):
                damage(path)
                with pytest.raises(ValueError, match=f"{path.name} is damaged, and there is no sound checkpoint"):
                    StageFolder(stopped, None).saved  # noqa: B018
                path.write_bytes(whole)
        progress.write_text(json.dumps(older))
    assert StageFolder(stopped, None).saved.step == 3


def test_a_damaged_best_model_never_becomes_the_result(short_recipe, tmp_path, caplog):
    recipe, stage = short_recipe("run", max_steps=1), tmp_path / "run/1-cross_entropy"
    whole = (train(recipe) / "model.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "run/model")
    zero_second_half(stage / "model/model.safetensors")
    with pytest.raises(ValueError, match=r"model/model\.safetensors is damaged"):
        train(recipe)
    (stage / "model").rename(stage / "best-1")
    assert (train(recipe) / "model.safetensors").read_bytes() == whole
    assert "best-1/model.safetensors is damaged" in caplog.text


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_another_run_is_never_overwritten(make_recipe, tmp_path, colour_data):
    photos = Path(shutil.copytree(colour_data[0], tmp_path / "photos"))
    train(make_recipe(data=photos, max_steps=1))
    before = snapshot(tmp_path / "run")
    with pytest.raises(FileExistsError, match=r"stages.0.batch_size was 6 and is now 5"):
        train(make_recipe(data=photos, max_steps=1, batch_size=5))
    with FileLock(tmp_path / "run/.lock"), pytest.raises(FileExistsError, match="right now"):
        train(make_recipe(data=photos, max_steps=1))
    assert train(make_recipe(data=photos, max_steps=1, accumulation=2)) == tmp_path / "run/model"
    with (photos / "captions.jsonl").open("a") as file:
        file.write(json.dumps({"image": "0.png", "caption": "a dog", "emotion": "awe"}) + "\n")
    with pytest.raises(FileExistsError, match="training_data was"):
        train(make_recipe(data=photos, max_steps=1))
    assert snapshot(tmp_path / "run") == before
    with pytest.raises(FileExistsError, match="holds no run"):
        train(make_recipe("photos"))


def test_a_non_finite_loss_stops_the_run_before_it_is_saved(make_recipe, monkeypatch, tmp_path, last_state):
    on_call(monkeypatch, StageTrainer, "_update", 2, lambda trainer, *_: trainer.model.lm_head.weight.data.mul_(1e38))
    with pytest.raises(FloatingPointError, match="Step 3"):
        train(make_recipe(max_steps=5, save_every=1))
    assert max((tmp_path / "run").glob("*/checkpoint-*")).name == "checkpoint-2"
    assert all(tensor.isfinite().all() for tensor in last_state(tmp_path / "run")[0].values())
    assert not (tmp_path / "run/model").exists()
