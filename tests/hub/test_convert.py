"""What `grit convert` accepts and refuses. tests/parity checks the numbers."""

import functools
import json
import os
import runpy
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from transformers import AutoProcessor, GenerationConfig

from transformers_grit.hub import convert
from transformers_grit.hub.convert import convert_weights
from transformers_grit.hub.release_files import read_checkpoint, read_vocabulary

PARITY = Path(__file__).parents[1] / "parity"
values = runpy.run_path(str(PARITY / "make_checkpoint.py"))["values"]
SPECIALS = ["<unk>", "<pad>", "<bos>", "<eos>"]
INDEX = "detector.backbone.layers.0.blocks.0.attn.relative_position_index"


def hollow(kind="caption-2023"):
    """A release's keys and shapes. All but the fixed tables take one number of memory."""
    return {
        key: torch.tensor(values(key, shape, 0)) if key.endswith("position_index") else torch.zeros(()).expand(shape)
        for key, (shape, _) in json.loads((PARITY / f"{kind}.keys.json").read_text()).items()
    }


@pytest.mark.parametrize("kind", ["caption-2022", "caption-2023"])
def test_every_problem_is_named_and_nothing_else(kind):
    weights = hollow(kind)
    weights["cap_generator.layers.0.fc_alpha3.weight"] = torch.zeros(1)
    del weights["grid_net.fc.bias"]
    weights["detector.det_module.decoder_layers.0.self_attn.in_proj_bias"] = torch.zeros(512)
    weights["cap_generator.pos_emb.weight"] = torch.zeros(55, 256)
    weights["grid_net.running_anything"] = torch.zeros(0)
    weights["detector.det_module.attr_head.attr_linear1.bias"] = torch.zeros(1)
    weights[INDEX] = weights[INDEX].t()
    with pytest.raises(ValueError, match="not a released GRIT captioner") as error:
        convert_weights(weights)
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        "unknown keys: cap_generator.layers.0.fc_alpha3.weight",
        "missing keys: grid_net.fc.bias",
        "wrong shapes: cap_generator.pos_emb.weight is (55, 256), not (55, 512), "
        "detector.det_module.decoder_layers.0.self_attn.in_proj_bias is (512,), not (1536,)",
        f"altered fixed tables: {INDEX}",
    ]


def test_memory_slots_are_never_dropped():
    weights = hollow("caption-2022")
    del weights["grid_net.layers.0.mhatt.attention.m_k"]
    with pytest.raises(ValueError, match=r"unknown keys: .*grid_net\.layers\.2\.mhatt\.attention\.m_v"):
        convert_weights(weights)


def test_another_network_gives_a_short_message():
    with pytest.raises(ValueError, match=r"(?s)unknown keys: conv1\.weight.*and \d+ more"):
        convert_weights({"conv1.weight": torch.zeros(1)})


def training_checkpoint():
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    return {
        "state_dict": {"module.weight": torch.ones(2)},
        "optim_model": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [40]).state_dict(),
        "scores": {"CIDEr": np.float64(1.4), "ROUGE": np.float32(0.6), "images": np.int64(5000)},
    }


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("numpy_core", ["numpy.core", "numpy._core"])
def test_files_with_numpy_scalars_and_optimiser_state_are_read(tmp_path, is_zip, numpy_core):
    path = tmp_path / "release.pth"
    torch.save(training_checkpoint(), path, _use_new_zipfile_serialization=is_zip)
    old, new = b"numpy._core.multiarray\nscalar", f"{numpy_core}.multiarray\nscalar".encode()
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in entries.items():
                archive.writestr(name, content.replace(old, new))
    else:
        path.write_bytes(path.read_bytes().replace(old, new))
    assert new in path.read_bytes()
    torch.testing.assert_close(read_checkpoint(path), {"weight": torch.ones(2)})


def without_omegaconf(monkeypatch):
    for module in [module for module in sys.modules if module.partition(".")[0] == "omegaconf"]:
        monkeypatch.setitem(sys.modules, module, None)  # importing it now fails


def test_settings_pickled_by_omegaconf_2_1_are_passed_over(monkeypatch):
    without_omegaconf(monkeypatch)
    weights = read_checkpoint(PARITY / "detector-wrapper-omegaconf-2.1.pth")
    assert {key: tensor.shape for key, tensor in weights.items()} == {"weight": (1,)}


@pytest.mark.parametrize("is_zip", [True, False])
def test_settings_that_a_run_has_used_are_passed_over(tmp_path, monkeypatch, is_zip):
    settings = OmegaConf.create({"drops": [40], "folder": "${now:%H}"})
    OmegaConf.set_cache(settings, defaultdict(dict, now={("%H",): "09"}))  # Hydra leaves its resolvers' values there
    content = {"model": {"weight": torch.ones(2)}, "args": settings}
    torch.save(content, tmp_path / "detector.pth", _use_new_zipfile_serialization=is_zip)
    without_omegaconf(monkeypatch)
    torch.testing.assert_close(read_checkpoint(tmp_path / "detector.pth"), content["model"])


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_pickle_is_refused(tmp_path, monkeypatch, is_zip):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    content = training_checkpoint() | {"extra": MakesFolder(tmp_path / "ran")}
    torch.save(content, tmp_path / "release.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(ValueError, match=r"asks to run \w+\.mkdir"):
        read_checkpoint(tmp_path / "release.pth")
    assert not (tmp_path / "ran").exists()


def test_other_code_is_refused_inside_the_settings_too(tmp_path):
    torch.save(training_checkpoint() | {"args": OmegaConf.create({"root": tmp_path})}, tmp_path / "release.pth")
    with pytest.raises(ValueError, match="asks to run"):
        read_checkpoint(tmp_path / "release.pth")


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_truncated_file_is_explained(tmp_path, is_zip, share):
    path = tmp_path / "release.pth"
    torch.save(training_checkpoint(), path, _use_new_zipfile_serialization=is_zip)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(ValueError, match="Did the download finish"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [([1], "no tensors"), ({"state_dict": {}}, "no tensors")],
)
def test_other_checkpoints_are_explained(tmp_path, content, message):
    torch.save(content, tmp_path / "other.pth")
    with pytest.raises(ValueError, match=message):
        read_checkpoint(tmp_path / "other.pth")


@pytest.mark.parametrize(
    "content", ["<html>", "[]", '{"a": 0}', '{"itos": ["a"]}', json.dumps({"itos": [*SPECIALS, 7]})]
)
def test_other_vocabulary_files_are_explained(tmp_path, content):
    (tmp_path / "vocab.json").write_text(content)
    with pytest.raises(ValueError, match=r"vocab\.json is not"):
        read_vocabulary(tmp_path / "vocab.json")


@pytest.fixture
def grit_convert(tmp_path, monkeypatch, make_model, grit):
    """The command, in an empty folder, with a model of six words in the place of the full-size one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(convert, "convert_weights", lambda weights: make_model(vocab_size=6))
    torch.save(training_checkpoint(), "release.pth")
    Path("vocab.json").write_text(json.dumps({"itos": [*SPECIALS, "cat", " "]}))
    return functools.partial(grit, "convert")


def test_the_command_writes_a_folder_and_never_overwrites_it(grit_convert):
    run = grit_convert("release.pth", "--output", "model")
    assert (run.error, run.out) == (0, "model\n")
    assert AutoProcessor.from_pretrained("model").tokenizer("cat").input_ids == [2, 4, 3]
    search = GenerationConfig.from_pretrained("model")
    assert (search.num_beams, search.max_new_tokens, search.suppress_tokens) == (5, 20, [0, 1, 5])
    Path("model/config.json").write_text("mine")
    assert "model exists" in grit_convert("release.pth", "--output", "model").error
    assert Path("model/config.json").read_text() == "mine"


def test_the_command_explains_wrong_files_and_writes_nothing(grit_convert, tmp_path):
    assert "no checkpoint file absent.pth" in grit_convert("absent.pth", "--output", "model").error
    Path("vocab.json").unlink()
    assert "--vocab" in grit_convert("release.pth", "--output", "model").error
    Path("short.json").write_text(json.dumps({"itos": SPECIALS}))
    run = grit_convert("release.pth", "--vocab", "short.json", "--output", "model")
    assert "has 4 words, but release.pth has 6" in run.error
    assert {path.name for path in tmp_path.iterdir()} == {"release.pth", "short.json"}
