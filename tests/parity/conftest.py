import functools
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch
from drive_server import serving_drive

from transformers_grit import cli
from transformers_grit.hub.releases import RELEASES

make_checkpoint = runpy.run_path(str(Path(__file__).with_name("make_checkpoint.py")))["checkpoint"]
NAMES = {"caption-2023": "grit-coco", "caption-2022": "grit-coco-vg", "detector": "grit-detector"}


@pytest.fixture(scope="session")
def downloaded(tmp_path_factory):
    """Gives the folder that `grit download` made of a kind's checkpoint, without OmegaConf. Word 7 is "w7"."""
    root = tmp_path_factory.mktemp("releases")

    @functools.cache
    def download(kind, *options):
        name, checkpoint = NAMES[kind], root / f"{kind}.pth"
        torch.save(make_checkpoint(kind, 0), checkpoint)
        words = [f"w{index}" for index in range(4, 10201)]
        with serving_drive(root / "cache", words) as drive, pytest.MonkeyPatch.context() as patch:
            drive.files[RELEASES[name].drive_id] = checkpoint
            for module in {"omegaconf", *(module for module in sys.modules if module.startswith("omegaconf."))}:
                patch.setitem(sys.modules, module, None)  # importing it now fails
            patch.chdir(root)
            patch.setattr(sys, "argv", ["grit", "download", name, *map(str, options)])
            with pytest.raises(SystemExit) as stop:
                cli.main()
        assert not stop.value.code
        checkpoint.unlink()
        return root / name

    yield download
    shutil.rmtree(root)
