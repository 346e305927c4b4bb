"""What `attnbench check` prints."""

from rich.console import Console

from attnbench.grouping import grouped
from attnbench.presentation.terminal import plain_table, show
from attnbench.presentation.wording import case_title
from attnbench.results.columns import Row

_WIDEST = 120
_NAMED_TOPICS = 8
_LEGEND = (
    "ok: all cases pass. fwd: inference passes, and gradients are unsupported. some: the rest are unsupported. "
    "-: unsupported.\nrepeatable: whether two calls give the same bits; fwd means that only inference does."
)

Outcomes = dict[str, dict[str, list[Row]]]  # by backend, then by topic


def has_failed(row: Row) -> bool:
    # A plugin that loaded, and then missed a module on some path, has a bug there.
    return row["status"] in ("wrong", "error", "crashed", "timeout") or (
        row["status"] == "unavailable" and bool(row["framework"])
    )


def print_conformance(out: Console, outcomes: Outcomes) -> None:
    topics = list(dict.fromkeys(topic for by_topic in outcomes.values() for topic in by_topic))
    for backends in _fitting(list(outcomes), min(out.width, _WIDEST) - max(map(len, topics))):
        table = plain_table("", *backends)
        for topic in topics:
            table.add_row(topic, *(_cell(outcomes[backend].get(topic, [])) for backend in backends))
        table.add_row("repeatable", *(_repeatable(outcomes[backend]) for backend in backends))
        out.print()
        show(out, table)
    out.print(f"\n{_LEGEND}", style="dim")
    for backend, by_topic in outcomes.items():
        _print_reasons(out, backend, by_topic)


def complaints(outcomes: Outcomes, smallest_failures: list[Row]) -> list[str]:
    """A few lines on each backend that failed, or passed nothing."""
    lines = []
    for backend, by_topic in outcomes.items():
        rows = [row | {"topic": topic} for topic, own in by_topic.items() for row in own]
        if failed := list(filter(has_failed, rows)):
            smallest = next((row for row in smallest_failures if row["backend"] == backend), failed[0])
            lines.append(f"{backend} failed {len(failed)} of {len(rows)} cases, on {_where(failed)}.")
            lines.append(f"  {smallest['status']} on {case_title(smallest)}: {smallest['reason']}")
        elif not any(row["status"] == "ok" for row in rows):
            lines.append(f"{backend} passed no case. It is {rows[0]['status']}: {rows[0]['reason']}")
    return lines


def _cell(rows: list[Row]) -> str:
    statuses = {row["status"] for row in rows}
    if failing := [row["status"] for row in rows if has_failed(row)]:
        return max(failing).upper()  # "wrong" before the rest
    if "ok" not in statuses:
        return min(statuses - {"unsupported"}, default="-" if rows else "")
    if statuses == {"ok"}:
        return "ok"
    return "fwd" if all((row["status"] == "ok") == (row["phase"] == "fwd") for row in rows) else "some"


def _repeatable(by_topic: dict[str, list[Row]]) -> str:
    passed = [row for rows in by_topic.values() for row in rows if row["status"] == "ok"]
    varying = {row["phase"] for row in passed if not row["repeatable"]}
    return "" if not passed else "yes" if not varying else "no" if "fwd" in varying else "fwd"


def _print_reasons(out: Console, backend: str, by_topic: dict[str, list[Row]]) -> None:
    rows: list[Row] = [row | {"topic": topic} for topic, own in by_topic.items() for row in own]
    passed = [row for row in rows if row["status"] == "ok"]
    summary = backend
    if passed:
        nearest = max(passed, key=lambda row: row["error"] / row["error_limit"])
        share = nearest["error"] / nearest["error_limit"]
        summary += f" ({nearest['versions']}): passed with errors up to {share:.2f} of the limit, on {nearest['topic']}"
    out.print(f"\n{summary}", style="bold")
    for warning, warned in grouped(passed, lambda row: row["warnings"]).items():
        if warning:
            out.print(f"  warning on {_where(warned)}: {warning}", style="yellow")
    others = grouped((row for row in rows if row["status"] != "ok"), lambda row: (row["status"], row["reason"]))
    for (status, reason), alike in others.items():
        example = f" ({case_title(alike[0])})" if has_failed(alike[0]) else ""
        out.print(f"  {status} on {_where(alike)}{example}: {reason}", style="red" if has_failed(alike[0]) else "dim")


def _where(rows: list[Row]) -> str:
    topics = list(dict.fromkeys(row["topic"] for row in rows))
    return ", ".join(topics) if len(topics) <= _NAMED_TOPICS else f"{len(rows)} cases"


def _fitting(names: list[str], width: int) -> list[list[str]]:
    groups: list[list[str]] = []
    for name in names:
        if not groups or sum(len(other) + 2 for other in (*groups[-1], name)) > width:
            groups.append([])
        groups[-1].append(name)
    return groups
