"""Markdown to paste into a bug report."""

from attnbench.analysis.report.summary import Summary
from attnbench.analysis.report.templating import render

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
    contests = [contest for contest in summary.contests if contest.timed]
    return render("report.md", summary=summary, contests=contests, most=_MOST)
