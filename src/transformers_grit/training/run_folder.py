"""What a run keeps on disk. Everything appears by renaming, so a kill loses at most the save under way."""

import dataclasses
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import SCALER_NAME
from filelock import FileLock, Timeout

from ..files import new_file

FORMAT = 1
RUN_FILE = "run.json"
LOCK_FILE = ".lock"
PROGRESS_FILE = "progress.json"
# The path of a bundled model holds a digest, which changes with each version of the package.
BUNDLE_DIGEST = re.compile(r"[0-9a-f]{16}(?=[/\\]grit-(mini|small)$)")


@dataclass
class Progress:
    step: int = 0
    position: tuple[int, int] = (0, 0)
    best_step: int | None = None
    best_scores: dict[str, float] = field(default_factory=dict)


def _lasting(value: Any) -> Any:
    return BUNDLE_DIGEST.sub("", value) if isinstance(value, str) else value


def _differences(stored: Any, wanted: Any, place: str = "") -> Iterator[str]:
    if isinstance(stored, list) and isinstance(wanted, list) and len(stored) == len(wanted):
        stored, wanted = dict(enumerate(stored)), dict(enumerate(wanted))
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in {**stored, **wanted}:
            yield from _differences(stored.get(key), wanted.get(key), f"{place}.{key}" if place else key)
    elif _lasting(stored) != _lasting(wanted):
        yield f"{place} was {stored!r} and is now {wanted!r}"


def check_run_folder(folder: Path, identity: dict[str, Any]) -> None:
    """Refuse a folder that holds anything but a run which agrees with the entries of `identity`."""
    if not (folder / RUN_FILE).exists():
        if folder.exists() and (not folder.is_dir() or any(not p.name.startswith(".") for p in folder.iterdir())):
            raise FileExistsError(f"{folder} is not empty and holds no run to resume. Choose another output_dir.")
        return
    stored = json.loads((folder / RUN_FILE).read_text(encoding="utf-8"))
    if stored["format"] > FORMAT:
        raise ValueError(f"{folder} was written by a newer transformers-grit. Upgrade to resume it.")
    if changes := list(_differences({key: stored.get(key) for key in identity}, json.loads(json.dumps(identity)))):
        raise FileExistsError(f"{folder} holds another run: {'; '.join(changes)}. Choose another output_dir.")


@contextmanager
def claim_run_folder(folder: Path, identity: dict[str, Any], accelerator: Accelerator) -> Iterator[None]:
    """Hold `folder` for the run that `identity` describes, new or resumed."""
    check_run_folder(folder, identity)
    accelerator.wait_for_everyone()
    lock = FileLock(folder / LOCK_FILE)
    if accelerator.is_main_process:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise FileExistsError(f"A run is training in {folder} right now.") from None
        for left_by_a_kill in folder.glob(".model.*.partial"):
            shutil.rmtree(left_by_a_kill)
        with new_file(folder / RUN_FILE) as scratch:
            scratch.write_text(json.dumps({"format": FORMAT, **identity}, indent=2), encoding="utf-8")
    try:
        accelerator.wait_for_everyone()
        yield
    finally:
        lock.release()


class StageFolder:
    """A stage's last checkpoint, its best model so far, and its log. `model` appears when the stage is over."""

    def __init__(self, path: Path, accelerator: Accelerator) -> None:
        self.path = path
        self.accelerator = accelerator
        self.model = path / "model"
        self.log_file = path / "log.jsonl"

    def best(self, step: int | None) -> Path:
        return self.path / f"best-{step}"

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def last_step(self) -> int:
        """That of the last checkpoint, or 0."""
        return max((int(path.name.removeprefix("checkpoint-")) for path in self.path.glob("checkpoint-*")), default=0)

    def resume(self) -> Progress:
        """Load the last checkpoint, if any, and drop what was written after it."""
        progress = Progress()
        if step := self.last_step():
            checkpoint = self.checkpoint(step)
            progress = Progress(**json.loads((checkpoint / PROGRESS_FILE).read_text(encoding="utf-8")))
            self._supply_scaler(checkpoint)
            self.accelerator.load_state(str(checkpoint))
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            self.path.mkdir(exist_ok=True)
            self._prune(progress)
            self._cut_log(progress.step)
        self.accelerator.wait_for_everyone()
        return progress

    def save_checkpoint(self, progress: Progress) -> None:
        scratch = self.path / ".checkpoint.partial"
        self.accelerator.save_state(str(scratch))
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            (scratch / PROGRESS_FILE).write_text(json.dumps(dataclasses.asdict(progress)), encoding="utf-8")
            scratch.rename(self.checkpoint(progress.step))
            self._prune(progress)
        self.accelerator.wait_for_everyone()

    def finish(self, progress: Progress) -> None:
        if self.accelerator.is_main_process:
            self.best(progress.best_step).rename(self.model)
        self.accelerator.wait_for_everyone()

    def log(self, record: dict[str, Any]) -> None:
        if self.accelerator.is_main_process:
            with self.log_file.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")

    def _supply_scaler(self, checkpoint: Path) -> None:
        """Accelerate resumes in fp16 only with a scaler's state, which a run in another precision did not save."""
        scaler = self.accelerator.scaler
        if scaler is not None and self.accelerator.is_main_process and not (checkpoint / SCALER_NAME).exists():
            with new_file(checkpoint / SCALER_NAME) as scratch:
                torch.save(scaler.state_dict(), scratch)
        self.accelerator.wait_for_everyone()

    def _prune(self, progress: Progress) -> None:
        keep = {self.checkpoint(progress.step), self.best(progress.best_step)}
        for pattern in ("checkpoint-*", "best-*", ".*.partial"):
            for path in set(self.path.glob(pattern)) - keep:
                shutil.rmtree(path)

    def _cut_log(self, step: int) -> None:
        if self.log_file.exists():
            with self.log_file.open("rb+") as file:
                file.truncate(
                    sum(len(line) for line in file if line.endswith(b"\n") and json.loads(line)["step"] <= step)
                )
