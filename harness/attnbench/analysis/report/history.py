"""The history of each case: its time at each commit that the files hold."""

from collections.abc import Iterator
from dataclasses import dataclass

from attnbench.analysis.answer.contests import Contest
from attnbench.analysis.answer.sweeps import Sweep
from attnbench.grouping import grouped
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row
from attnbench.results.standing import is_exact, is_result, latest, revision_of

_SHORT_ID = 7


@dataclass(frozen=True)
class HistoryPoint:
    row: Row
    contest: Contest
    backend: str  # its name at every commit
    commit: str  # shortened
    order: int  # of the commit, from the oldest


def history_of(sweep: Sweep, rows: list[Row]) -> Iterator[HistoryPoint]:
    """`rows` include the superseded ones. Each commit has its latest row, and a line needs two commits."""
    names = {row["backend"] for row in rows}
    setting = sweep.scenario, sweep.setup.device, sweep.setup.conditions
    rows = [
        row
        for row in rows
        if row["commit"]
        and is_result(row)
        and (row["scenario"] or "", row["device"], Conditions.of(row)) == setting
        and row["timer"] in (sweep.setup.timer, None)
    ]
    order = _commit_order(rows)
    contests = {contest.case["case_id"]: contest for contest in sweep.contests}
    lines = grouped(rows, lambda row: (row["case_id"], _name(row, names), row["variant"]))
    for (case_id, backend, _), own in lines.items():
        by_commit = grouped(own, lambda row: row["commit"] or "")
        if case_id in contests and len(by_commit) > 1 and any(map(is_exact, own)):
            for commit, repeats in by_commit.items():
                name, dash, mark = commit.partition("-")
                short = name[:_SHORT_ID] + dash + mark
                yield HistoryPoint(latest(repeats), contests[case_id], backend, short, order[commit])


def _commit_order(rows: list[Row]) -> dict[str, int]:
    """Orders the commits by date and ancestry. Where those are equal or unknown, by when each was first measured."""
    is_dated = all(row["committed_at"] for row in rows)

    def age(row: Row) -> tuple[tuple[str | int | None, ...], bool, str]:
        place = (row["committed_at"], row["commit_rank"] or 0) if is_dated else ()
        # Within one run of `--against`, the revision is the older, whichever side started first.
        return place, not revision_of(row), row["started_at"] or ""

    commits = dict.fromkeys(row["commit"] or "" for row in sorted(rows, key=age))
    return {commit: place for place, commit in enumerate(commits)}


def _name(row: Row, names: set[str]) -> str:
    """Returns the backend's name without the `@REV` that `--against` gave it, if the report has that backend."""
    plain = row["backend"].removesuffix(f"@{revision_of(row)}")
    return plain if plain in names else row["backend"]
