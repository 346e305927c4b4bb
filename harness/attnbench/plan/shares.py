"""Dividing cases between GPUs or shards. A case is never split, so its backends are measured on one GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.problem.case import Case, operator_of
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row
from attnbench.results.standing import NOT_RUN
from attnbench.results.wording import count_of

_OVERHEAD_FLOPS = 1e12  # compiling and checking cost about as much as timing this much work


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def of(self, cases: list[Case]) -> list[Case]:
        if self.count > len(cases):
            sizes = f"{self.count} shards of {count_of(len(cases), 'case')}"
            raise InputError(f"{sizes} would leave some empty. Use at most {len(cases)}.")
        return divide(cases, self.count)[self.number - 1]


def parse_shard(spelling: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", spelling.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {spelling}: write it as I/N, with I from 1 to N.")
    return Shard(int(match[1]), int(match[2]))


def divide(cases: list[Case], count: int) -> list[list[Case]]:
    """Assigns the most expensive case first, each to the share with the least work so far.

    The result depends only on the cases.
    """
    loads, owner = [0.0] * count, {}
    for case in sorted(cases, key=lambda case: (-_cost(case), case.id)):
        owner[case] = share = loads.index(min(loads))
        loads[share] += _cost(case)
    shares: list[list[Case]] = [[] for _ in range(count)]
    for case in cases:
        shares[owner[case]].append(case)
    return shares


def gpu_id_of(row: Row) -> str | None:
    """Returns the id of the GPU that measured the row, or None if it was not measured or its file does not say."""
    return None if row["status"] in NOT_RUN else row["device_uuid"] or row["device_id"]


def split_cases(rows: Iterable[Row]) -> list[list[Row]]:
    """The measured rows of each case that has them from more than one GPU."""
    by_case = grouped(filter(gpu_id_of, rows), lambda row: (row["case_id"], Conditions.of(row)))
    return [own for own in by_case.values() if len(set(map(gpu_id_of, own))) > 1]


def _cost(case: Case) -> float:
    return _OVERHEAD_FLOPS + operator_of(case).work(case).flops
