"""Rows that carry one backend's name, and yet did not run the same code."""

from collections.abc import Iterable
from dataclasses import dataclass

from attnbench.grouping import grouped
from attnbench.results.columns import Row, cell
from attnbench.results.standing import is_result

CAUTION = "A change from case to case may come from that, and not from the shape."
_COLUMNS = ("plugin_digest", "versions", "environment")
_LISTED_VALUES = 4


@dataclass(frozen=True)
class Mixture:
    backend: str
    device: str | None
    differences: dict[str, list[str]]

    def __str__(self) -> str:
        parts = (f"{column} ({_listed(values)})" for column, values in self.differences.items())
        return f"The rows of {self.backend} on {self.device or 'an unnamed device'} differ in {' and '.join(parts)}."


def mixtures(rows: Iterable[Row]) -> list[Mixture]:
    groups = grouped(filter(is_result, rows), lambda row: (row["backend"], row["device"]))
    return [Mixture(*key, found) for key, own in groups.items() if (found := differences(own))]


def differences(rows: list[Row]) -> dict[str, list[str]]:
    """Returns the differing values by column.

    An empty `environment` is attnbench's own; in the other columns, empty is unknown.
    """
    found = {}
    for column in _COLUMNS:
        cells = dict.fromkeys(cell(row, column) for row in rows)
        if len(values := [cell or "none" for cell in cells if cell or column == "environment"]) > 1:
            found[column] = values
    return found


def _listed(values: list[str]) -> str:
    rest = len(values) - _LISTED_VALUES
    return "; ".join(values[:_LISTED_VALUES]) + (f"; {rest:,} more" if rest > 0 else "")
