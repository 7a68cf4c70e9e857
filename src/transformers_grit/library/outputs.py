"""What a run writes its rows to. What is there is also the record of what is done, so the two can never disagree."""

from contextlib import ExitStack

from .reading import Row
from .worklist import Worklist


class RowRefusedError(OSError):
    """One picture's row could not be stored, and the others' may well be."""


class Output(ExitStack):
    def resume(self, worklist: Worklist) -> None:
        """Mark what is done already."""

    def write(self, row: Row) -> None:
        raise NotImplementedError
