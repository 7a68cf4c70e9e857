import shutil
import subprocess

import pytest

from transformers_grit.library.destination import Destination
from transformers_grit.library.job import Library


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_sidecars():
    """Gives each photo that is not done the caption, as a model would. Returns those photos' names."""

    def write(kind, caption, keywords=(), sources=(".",), overwrite=False, **flags):
        worklist = Library(sources).worklist()
        with Destination(None, kind, overwrite, printer=None, **flags).open(None, {}) as output:
            output.resume(worklist)
            names = [item.name for item in worklist]
            for name in names:
                output.write({"image": name, "caption": caption, "keywords": keywords})
        return names

    return write


@pytest.fixture
def program():
    def run(name, *arguments):
        if not shutil.which(name):
            pytest.skip(f"there is no {name} on PATH")
        return subprocess.run([name, *arguments], capture_output=True, check=True, encoding="utf-8").stdout

    return run
