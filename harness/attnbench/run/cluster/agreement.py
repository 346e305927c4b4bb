"""Whether rows from several files can be one run's. Rows that `--resume` would not keep together are refused."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.results.cells import to_cell
from attnbench.results.columns import Row, cell
from attnbench.results.constants import CONSTANTS
from attnbench.results.standing import is_result


@dataclass(frozen=True)
class RowInFile:
    row: Row
    path: Path


def require_same_settings(entries: Iterable[RowInFile]) -> None:
    """An `unavailable` row says nothing about what ran, so it need not agree."""
    ran = [entry for entry in entries if is_result(entry.row)]
    for constant in CONSTANTS:
        known = [entry for entry in ran if constant.is_known_in(entry.row)]
        for group, own in grouped(known, lambda entry: constant.group_of(entry.row)).items():  # noqa: B023
            _require_same(own, [constant.column], group and f" of {group}")


def require_same_hardware(entries: Iterable[RowInFile]) -> None:
    """One run may use several models of GPU, so it is enough that one file has every model and driver."""
    ran = [entry for entry in entries if is_result(entry.row)]
    by_file = grouped(ran, lambda entry: entry.path)
    hardware = {path: {_hardware_of(entry.row) for entry in own} for path, own in by_file.items()}
    widest = max(hardware, key=lambda path: len(hardware[path]), default=Path())
    for entry in ran:
        if _hardware_of(entry.row) not in hardware[widest]:
            raise InputError(
                f"these files were measured on different devices or drivers: {' and '.join(sorted(hardware[widest]))} "
                f"in {widest}, and {_hardware_of(entry.row)} in {entry.path}. Run one again where the other ran, or "
                "give both to `attnbench report` without merging them."
            )


def require_same_plan(sharded: list[RowInFile]) -> None:
    _require_same(sharded, ["shards", "scenario"])
    if difference := _difference(sharded, "plan_digest"):
        raise InputError(
            f"these shards were given different cases: plan_digest {difference}. "
            "Run each shard with the same scenario and case options; --resume keeps its rows."
        )


def different_runs(how: str) -> InputError:
    return InputError(f"these are parts of different runs: {how}. Leave one out, or run it again as the other was.")


def _require_same(entries: list[RowInFile], columns: list[str], whose: str = "") -> None:
    for column in columns:
        if difference := _difference(entries, column):
            raise different_runs(f"{column}{whose} {difference}")


def _difference(entries: list[RowInFile], column: str) -> str | None:
    by_value = grouped(entries, lambda entry: to_cell(column, cell(entry.row, column)) or "empty")
    places = [f"{value} in {own[0].path}" for value, own in by_value.items()]
    return f"is {places[0]}, and {places[1]}" if len(places) > 1 else None


def _hardware_of(row: Row) -> str:
    return f"{row['device']} with driver {row['driver']}" if row["driver"] else str(row["device"])
