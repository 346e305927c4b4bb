"""The changes between two runs as a comment for a pull request."""

from attnbench.analysis.gate_report import GateReport
from attnbench.analysis.investigation.change_report import ChangeReport
from attnbench.analysis.markdown import cell, code

# GitHub takes 65,536 characters in a comment. These leave room for the rest.
_TABLES_CHARACTERS = 35_000
_LIST_CHARACTERS = 8_000


def change_markdown(
    report: ChangeReport, old: str, new: str | None, gates: GateReport | None, failure: str | None = None
) -> str:
    """`old` and `new` name the two sides. None is the working tree. `failure` is why the rows alone fail the run."""
    gate_outcome = f" The gates {'pass' if gates.passed else 'FAIL'}." if gates else ""
    sides = f"{code(new) or 'The working tree'} against {code(old)}"
    row_outcome = " Some rows FAIL." if failure else ""
    lines = [f"### {report.headline}{gate_outcome}{row_outcome}", "", f"{sides}. {report.rule}"]
    if failure:
        lines += ["", code(failure)]
    tables = []
    for title, table in report.tables.items():
        tables += ["", f"On {code(title)}", "", f"| {' | '.join(report.columns)} |", "|--:|--:|--:|---|---|---|---|"]
        tables += [f"| {' | '.join([*line[:4], *map(cell, line[4:])])} |" for line in table]
    lines += _capped(tables, _TABLES_CHARACTERS)
    if report.advice:
        lines += ["", report.advice]
    if gates:
        lines += ["", f"#### {code(gates.headline)}", "", *_as_list(gates.lines)]
    if details := report.settings + report.kernels:
        lines += ["", "<details><summary>What changed</summary>", "", *_as_list(details), "", "</details>"]
    return "\n".join([*lines, ""])


def _as_list(lines: list[str]) -> list[str]:
    """An indented line becomes an item within the one before it."""
    items = [f"{'  ' * line.startswith(' ')}- {code(line.removeprefix('- '))}" for line in lines]
    return _capped(items, _LIST_CHARACTERS)


def _capped(lines: list[str], room: int) -> list[str]:
    for count, line in enumerate(lines):
        if (room := room - len(line) - 1) < 0:
            return [*lines[:count], "", f"{len(lines) - count:,} more lines are left out. The terminal shows them all."]
    return lines
