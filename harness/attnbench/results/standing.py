"""How to read a row: whether it has a time, what its empty cells mean, and which of its repeats is used."""

import collections
import json
import math

from attnbench.operators.registry import DEFAULTS
from attnbench.results.columns import LIST_SEPARATOR, Row, as_row, cell, split_list
from attnbench.runtime.status import PASSED, Status

NOT_RUN = (Status.UNSUPPORTED, Status.UNAVAILABLE)
HOST_BOUND = 1.5  # a row is host-bound if `queued_ms` is over this many times `time_ms`
_PLAIN_DEFAULTS = [(name, value) for name, value in DEFAULTS.items() if value is not None]


def measured(row: Row, column: str) -> float | None:
    """Returns a measured figure, or None if it is missing or impossible, as it may be in an edited file."""
    value = cell(row, column)
    return value if value is not None and 0 <= value < math.inf else None


def revision_of(row: Row) -> str | None:
    """Returns the revision that a row of `--against` ran, or None for today's code."""
    try:
        return str(json.loads(row["environment"] or "")["revision"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def is_timed(row: Row) -> bool:
    return row["status"] in PASSED and bool(measured(row, "time_ms"))


def is_exact(row: Row) -> bool:
    """Returns whether the row is `ok` and timed. Only such rows are ranked."""
    return row["status"] == Status.OK and is_timed(row)


def is_failure(row: Row) -> bool:
    """Whether the backend tried the case, and gave no timed result."""
    return not is_timed(row) and row["status"] not in NOT_RUN


def time_of(row: Row) -> float:
    """Returns the time of a row that `is_timed`."""
    time_ms = row["time_ms"]
    assert time_ms is not None
    return time_ms


def interval_of(row: Row) -> tuple[float, float]:
    """Returns the confidence interval of a timed row. If an edited file lacks an end, both ends are the time."""
    low, high = measured(row, "time_low_ms"), measured(row, "time_high_ms")
    return (low, high) if low and high else (time_of(row), time_of(row))


def margin_of(row: Row) -> float:
    """Returns half the width of the row's interval, relative to its time."""
    low, high = interval_of(row)
    return (high - low) / 2 / time_of(row)


def completed(row: Row) -> Row:
    """Fills in the case's defaults and the time's interval, which an older or edited file may lack."""
    gaps = {name: value for name, value in _PLAIN_DEFAULTS if cell(row, name) is None}
    if row["dtype"] != "float32":
        gaps.pop("precision", None)  # it has none
    if is_timed(row):
        gaps["time_low_ms"], gaps["time_high_ms"] = interval_of(row)
    return row | as_row(gaps)


def with_warning(row: Row, warning: str) -> Row:
    return row | Row(warnings=LIST_SEPARATOR.join([*split_list(row["warnings"]), warning]))


def marked(rows: list[Row]) -> list[Row]:
    """Adds a warning to each timed row whose code is wrong on another case."""

    def code_of(row: Row) -> tuple[str | None, ...]:
        return row["backend"], row["variant"], row["plugin_digest"], row["versions"], row["device"]

    wrong = collections.defaultdict(set)
    for row in rows:
        if row["status"] == Status.WRONG:
            wrong[code_of(row)].add(row["case_id"])
    warning = "wrong elsewhere: it gave a wrong result on another case; read that row's reason before you rely on it"
    return [
        with_warning(row, warning)
        if is_timed(row) and any(one != row["case_id"] for one in wrong[code_of(row)])
        else row
        for row in rows
    ]


def is_result(row: Row) -> bool:
    """Returns False for an `unavailable` row, since a missing library says nothing about the backend."""
    return row["status"] != Status.UNAVAILABLE


def latest_first(repeats: list[Row]) -> list[Row]:
    """Results come before the rest. Of two rows with one start, the one that was read later comes first."""
    return sorted(repeats, key=lambda row: (is_result(row), row["started_at"] or ""))[::-1]


def latest(repeats: list[Row]) -> Row:
    return latest_first(repeats)[0]
