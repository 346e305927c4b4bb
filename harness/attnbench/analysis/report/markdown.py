"""Markdown to paste into a bug report."""

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.limits import is_memory_bound
from attnbench.analysis.report.templating import render
from attnbench.analysis.repro.rerun import SHAPES_FILE, Rerun, rerun_of
from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row
from attnbench.runtime.status import Status

# GitHub takes 65,536 characters in an issue.
_MOST = {
    "answers": 8,
    "stretches": 16,
    "gate_lines": 40,
    "cases": 6,
    "rows": 20,
    "remarks": 20,
    "machines": 4,
    "versions": 20,
    "shapes": 60,
}


def markdown_of(summary: Summary) -> str:
    return render(
        "report.md",
        summary=summary,
        contests=[contest for contest in summary.contests if contest.timed or contest.lossy],
        wrong=[remark for remark in summary.left_out if remark.status == Status.WRONG],
        reruns=list(filter(None, map(_rerun, _row_groups(summary)[: _MOST["answers"]]))),
        shapes_file=SHAPES_FILE,
        is_memory_bound=is_memory_bound,
        most=_MOST,
    )


def _row_groups(summary: Summary) -> list[list[Row]]:
    """Groups the rows that one command can reproduce. Failed rows are included, since they are worth reporting."""
    groups = grouped(summary.repeats.standing, lambda row: (row["scenario"], row["device"], Conditions.of(row)))
    return list(groups.values())


def _rerun(rows: list[Row]) -> Rerun | None:
    try:
        return rerun_of(rows)
    except InputError:  # if a cell was edited, the report is written without the command
        return None
