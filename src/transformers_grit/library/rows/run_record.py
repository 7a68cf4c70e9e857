"""The hidden file that says how an output's rows were made, so that a run with other settings does not mix its in."""

import json
import os
from pathlib import Path
from typing import Any

from ...bundled.models import BUNDLED_MODELS, BundledModel
from ..permissions import new_file_like
from . import old_run_records

FORMAT_VERSION = 1


def hidden_beside(output: Path, suffix: str) -> Path:
    """A file of ours that goes with the output itself, by whichever link that is reached."""
    target = Path(os.path.realpath(output))
    return target.with_name(f".{target.name}.{suffix}")


class RunRecord:
    def __init__(self, output: Path) -> None:
        self.output = output
        old_path = old_run_records.beside_link(output)
        self.path = old_path if old_path.exists() else hidden_beside(output, "grit.json")
        try:
            stored = json.loads(self.path.read_bytes())
        except (FileNotFoundError, ValueError):
            stored = None
        is_whole = isinstance(stored, dict) and {"settings", "started_in"} <= stored.keys()
        self.stored: dict[str, Any] = stored if is_whole else {}

    @property
    def model(self) -> BundledModel | None:
        """The model of ours that began the output."""
        return BUNDLED_MODELS.get(old_run_records.model_name(self.stored) or "") if self.stored else None

    def require_same_folder(self) -> None:
        """For an output with relative names. The `ValueError` reads on from "it", as does the next method's."""
        start = (self.path.parent / self.stored["started_in"]).resolve()
        if start != Path.cwd().resolve() and start.is_dir():
            raise ValueError(f"names its pictures from the folder {start}, where it can be continued")

    def require_same_settings(self, settings: dict[str, Any], model: BundledModel | None) -> None:
        earlier = old_run_records.updated_settings(self.stored["settings"], settings, model)
        if changed := [key for key, value in settings.items() if earlier[key] != value]:
            raise ValueError(f"was written with another {' and '.join(changed)}")

    def write(self, settings: dict[str, Any], model: BundledModel | None) -> None:
        here, folder = Path.cwd().resolve(), self.path.parent.resolve()
        start = os.path.relpath(here, folder) if here.drive == folder.drive else str(here)  # the two may move together
        stored = {"format_version": FORMAT_VERSION, "settings": settings, "started_in": start}
        with new_file_like(self.path, self.output) as scratch:
            scratch.write_text(json.dumps(stored | {"bundled_model": model and model.name}), encoding="utf-8")
