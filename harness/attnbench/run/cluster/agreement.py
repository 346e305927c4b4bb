"""Whether rows from several files can be one run's."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.results.columns import Row, cell
from attnbench.results.standing import is_result
from attnbench.results.wording import row_label


@dataclass(frozen=True)
class Entry:
    row: Row
    path: Path


def require_same_software(entries: Iterable[Entry]) -> None:
    """What `--resume` asks of one file. An `unavailable` row says nothing about what ran."""
    ran = [entry for entry in entries if is_result(entry.row)]
    require_same(ran, "seed")
    for backend, own in grouped(ran, lambda entry: entry.row["backend"]).items():
        require_same(own, "plugin_digest", f" of {backend}")
        require_same([entry for entry in own if entry.row["versions"]], "versions", f" of {backend}")
    for contender, own in grouped(ran, lambda entry: row_label(entry.row)).items():
        require_same(own, "options", f" of {contender}")


def require_same_plan(sharded: list[Entry]) -> None:
    require_same(sharded, "shards")
    require_same(sharded, "scenario")
    known = [entry for entry in sharded if entry.row["plan_digest"]]
    for entry in known:
        if (other := entry.row["plan_digest"]) != (first := known[0].row["plan_digest"]):
            raise InputError(
                f"these shards were given different cases: plan_digest is {first} in {known[0].path}, and {other} in "
                f"{entry.path}. Run each shard with the same scenario and case options; --resume keeps its rows."
            )


def require_same(entries: list[Entry], column: str, whose: str = "") -> None:
    for entry in entries:
        if (other := cell(entry.row, column)) != (first := cell(entries[0].row, column)):
            raise different_runs(f"{column}{whose} is {first} in {entries[0].path}, and {other} in {entry.path}")


def different_runs(how: str) -> InputError:
    return InputError(f"these are parts of different runs: {how}. Leave one out, or run it again as the other was.")
