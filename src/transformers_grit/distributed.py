"""The processes that `accelerate launch` or `torchrun` started. A lone process needs no Accelerate."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch

Part = TypeVar("Part")

SIZE_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
# The others wait while the main process lists a large library, or while one meets a run of slow URLs.
PATIENCE = timedelta(hours=12)


def on_cpu() -> bool:
    """Accelerate joins CPU processes only when told that they are on the CPU; else each believes itself alone."""
    from accelerate.utils import parse_flag_from_env

    return parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available()


def process_state(**options: Any) -> Any:
    """Accelerate's `PartialState`. The first call joins the processes."""
    from accelerate import PartialState

    return PartialState(cpu=on_cpu(), **options)


@dataclass
class Processes:
    """Processes of which the main one deals out the work and alone writes. Without a `state`, there is only one."""

    state: Any = None

    @classmethod
    def join(cls) -> Self:
        are_several = any(int(os.environ.get(name) or 1) > 1 for name in SIZE_VARIABLES)
        return cls(process_state(timeout=PATIENCE) if are_several else None)

    @property
    def is_main(self) -> bool:
        return self.state is None or self.state.is_main_process

    def device(self, wanted: str | None) -> str | None:
        """This process's device, given `--device`."""
        if wanted is None:
            return None if self.state is None else str(self.state.device)
        if wanted != "cpu" and self.state is not None and self.state.use_distributed:
            raise ValueError("--device can't be used with several processes: the launcher gives each its device.")
        return wanted

    def deal(self, parts: Iterator[list[Part]]) -> Iterator[list[Part]]:
        """This process's share of the main one's `parts`. All get equally many, so the last may be empty."""
        if self.state is None:
            yield from parts
            return
        from accelerate.utils import broadcast_object_list

        while dealt := broadcast_object_list([list(itertools.islice(parts, self.state.num_processes))])[0]:
            yield dealt[self.state.process_index] if self.state.process_index < len(dealt) else []

    def collect(self, results: Iterable[Part]) -> Iterable[Part]:
        """Every process's results for one share, in the order that they were dealt, on the main one."""
        if self.state is None:
            return results
        from accelerate.utils import gather_object

        gathered = gather_object(list(results))
        return gathered if self.is_main else []

    def leave(self) -> None:
        """From here on, no process waits for another."""
        if self.state is not None:
            self.state.destroy_process_group()
