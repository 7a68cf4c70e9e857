"""The processes that `accelerate launch` or `torchrun` started. The first deals out the work and alone writes."""

import itertools
import os
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch

Part = TypeVar("Part")

SIZE_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
# The others wait while the first lists a large library, or while one meets a run of slow URLs.
PATIENCE = timedelta(hours=12)


class Team:
    def __init__(self) -> None:
        self.state: Any = None
        if any(int(os.environ.get(name) or 1) > 1 for name in SIZE_VARIABLES):
            from accelerate import PartialState
            from accelerate.utils import parse_flag_from_env

            on_cpu = parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available()
            self.state = PartialState(cpu=on_cpu, timeout=PATIENCE)

    @property
    def leads(self) -> bool:
        return self.state is None or self.state.is_main_process

    def device(self, wanted: str | None) -> str | None:
        if self.state is None or wanted == "cpu":
            return wanted
        if wanted is not None:
            raise ValueError("--device can't be used with several processes: the launcher gives each its device.")
        return str(self.state.device)

    def deal(self, parts: Iterator[list[Part]]) -> Iterator[list[Part]]:
        """This process's share of the first's `parts`. All get equally many, so the last may be empty."""
        if self.state is None:
            yield from parts
            return
        from accelerate.utils import broadcast_object_list

        while dealt := broadcast_object_list([list(itertools.islice(parts, self.state.num_processes))])[0]:
            yield dealt[self.state.process_index] if self.state.process_index < len(dealt) else []

    def collect(self, results: Iterable[Part]) -> Iterable[Part]:
        """Every process's results for one share, in the order that they were dealt, on the first."""
        if self.state is None:
            return results
        from accelerate.utils import gather_object

        gathered = gather_object(list(results))
        return gathered if self.leads else []

    def part(self) -> None:
        if self.state is not None:
            self.state.destroy_process_group()
