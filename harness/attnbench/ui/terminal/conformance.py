"""What `attnbench check` prints."""

from rich.console import Console

from attnbench.analysis.markdown import cell, code
from attnbench.grouping import grouped
from attnbench.problem.case import properties
from attnbench.results.columns import Row
from attnbench.results.wording import case_title
from attnbench.run.conformance.table import LEGEND, Invariance, Outcomes, has_failed, rows_of, tables
from attnbench.runtime.status import Status
from attnbench.ui.terminal.console import console, tabulate

_WIDEST = 120
_NAMED_TOPICS = 8


def print_conformance(outcomes: Outcomes, invariance: Invariance) -> None:
    out = console()
    for header, *rows in tables(outcomes, invariance, min(out.width, _WIDEST)):
        out.print()
        tabulate(header, rows)
    out.print(f"\n{LEGEND}", style="dim")
    for backend, by_topic in outcomes.items():
        _print_reasons(out, backend, rows_of(by_topic))
        varying = (found for found in invariance.get(backend, []) if not found.is_the_same)
        for question, (first, *_) in grouped(varying, lambda found: found.question).items():
            out.print(f"  {question}: no, on {case_title(properties(first.case))}", style="dim")


def conformance_markdown(outcomes: Outcomes, invariance: Invariance, device: str) -> str:
    """The table, under the device and the versions that it holds for."""
    rows = [row for by_topic in outcomes.values() for row in rows_of(by_topic)]
    versions = sorted({version for row in rows for version in (row["versions"] or "").split()})
    lines = [f"On {code(device)}, with {', '.join(map(code, versions)) or 'no library'}."]
    for header, *body in tables(outcomes, invariance, _WIDEST):
        lines += ["", *(f"| {' | '.join(row)} |" for row in ([*map(cell, header)], ["---"] * len(header), *body))]
    return "\n".join([*lines, ""])


def complaints(outcomes: Outcomes, smallest_failures: list[Row]) -> list[str]:
    """A few lines on each backend that failed, or passed nothing."""
    lines = []
    for backend, by_topic in outcomes.items():
        rows = rows_of(by_topic)
        if failed := list(filter(has_failed, rows)):
            smallest = next((row for row in smallest_failures if row["backend"] == backend), failed[0])
            lines.append(f"{backend} failed {len(failed)} of {len(rows)} cases, on {_where(failed)}.")
            lines.append(f"  {smallest['status']} on {case_title(smallest)}: {smallest['reason']}")
        elif rows and not any(row["status"] == Status.OK for row in rows):
            lines.append(f"{backend} passed no case. It is {rows[0]['status']}: {rows[0]['reason']}")
    return lines


def _print_reasons(out: Console, backend: str, rows: list[Row]) -> None:
    passed = [row for row in rows if row["status"] == Status.OK]
    summary = backend
    if passed:
        nearest = max(passed, key=_share_of_limit)
        share = _share_of_limit(nearest)
        summary += f" ({nearest['versions']}): passed with errors up to {share:.2f} of the limit, on {nearest['topic']}"
    out.print(f"\n{summary}", style="bold")
    for warning, warned in grouped(passed, lambda row: row["warnings"]).items():
        if warning:
            out.print(f"  warning on {_where(warned)}: {warning}", style="yellow")
    others = grouped((row for row in rows if row["status"] != Status.OK), lambda row: (row["status"], row["reason"]))
    for (status, reason), alike in others.items():
        example = f" ({case_title(alike[0])})" if has_failed(alike[0]) else ""
        out.print(f"  {status} on {_where(alike)}{example}: {reason}", style="red" if has_failed(alike[0]) else "dim")


def _share_of_limit(row: Row) -> float:
    return (row["error"] or 0) / (row["error_limit"] or 1)


def _where(rows: list[Row]) -> str:
    topics = list(dict.fromkeys(row["topic"] for row in rows))
    return ", ".join(topics) if len(topics) <= _NAMED_TOPICS else f"{len(rows)} cases"
