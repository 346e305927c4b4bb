"""What a row counts for: whether it has a time, what its empty cells mean, and which of its repeats stands."""

import math

from attnbench.problem.properties import DEFAULTS
from attnbench.results.columns import Row

_INTERVAL = ("time_low_ms", "time_high_ms")


def measured(row: Row, column: str) -> float | None:
    """None too for what no measurement can be, which an edited file may hold."""
    value = row.get(column)
    return value if value is not None and 0 <= value < math.inf else None


def is_timed(row: Row) -> bool:
    return row["status"] == "ok" and bool(measured(row, "time_ms"))


def completed(row: Row) -> Row:
    """With what an older or edited file may lack: the defaults of its case, and an interval for its time."""
    gaps = {name: value for name, value in DEFAULTS.items() if row[name] is None and value is not None}
    if row["dtype"] != "float32":
        gaps.pop("precision", None)  # it has none
    if is_timed(row) and not all(measured(row, end) for end in _INTERVAL):
        gaps |= dict.fromkeys(_INTERVAL, row["time_ms"])
    return row | gaps if gaps else row


def is_result(row: Row) -> bool:
    """A missing library says nothing about the backend."""
    return row["status"] != "unavailable"


def latest_first(repeats: list[Row]) -> list[Row]:
    """Results come before the rest. Of two rows with one start, the one that was read later comes first."""
    return sorted(repeats, key=lambda row: (is_result(row), row["started_at"] or ""))[::-1]


def latest(repeats: list[Row]) -> Row:
    return latest_first(repeats)[0]
