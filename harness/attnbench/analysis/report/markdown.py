"""Markdown to paste into a bug report."""

import collections

from attnbench.analysis.markdown import cell, code
from attnbench.analysis.ranking import ranked
from attnbench.analysis.report.answer import warning_names
from attnbench.analysis.report.contests import Contest
from attnbench.analysis.report.summary import Summary
from attnbench.analysis.report.templating import Filters, render
from attnbench.results.columns import Row
from attnbench.results.standing import measured

# GitHub takes 65,536 characters in an issue.
_MOST = {
    "answers": 8,
    "stretches": 16,
    "cases": 8,
    "rows": 20,
    "remarks": 20,
    "machines": 4,
    "versions": 12,
    "names": 4,
    "mixtures": 8,
}


def markdown_of(summary: Summary) -> str:
    filters: Filters = {
        "code": code,
        "cell": cell,
        "places": _places,
        "measured": measured,
        "warning_names": warning_names,
    }
    contests = [contest for contest in summary.contests if contest.timed]
    return render("report.md", filters, summary=summary, contests=contests, most=_MOST)


def _places(contest: Contest) -> list[tuple[str, Row]]:
    ranks = ranked(contest.timed)
    counts = collections.Counter(rank for rank, _ in ranks)
    return [(f"{'=' if counts[rank] > 1 else ''}{rank}", row) for rank, row in ranks]
