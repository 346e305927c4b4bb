"""How a run tells of its progress. The caller decides what is shown, and where."""

from contextlib import AbstractContextManager
from typing import Protocol

from attnbench.results.columns import Row


class Observer(Protocol):
    """Each device calls it from a thread of its own, and a Slurm job gets a pickled copy."""

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def progress(self, total_rows: int) -> AbstractContextManager[None]:
        """`activity` and `row` are called only within this block."""

    def activity(self, text: str) -> None: ...

    def row(self, row: Row) -> None: ...
