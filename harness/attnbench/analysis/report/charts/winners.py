"""A map of who wins each case, and by how much. On the page, the answer itself is this map."""

import textwrap

from attnbench.analysis.answer.contests import Contest
from attnbench.analysis.answer.dimensions import step_text
from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.charts.parts import Spec
from attnbench.analysis.report.palette import Looks
from attnbench.results.wording import few, rank_warnings, row_label

NOTE = (
    "Each cell gives the winner's lead over the runner-up. Backends joined by = ran the same kernel. "
    "A tie means that the intervals overlap, or the times are within 1%. ! marks a warning on a winner."
)
_WIDTH = 660
_LETTER = 6.4
_LINE = 14


def winners(sweep: Sweep, rows: dict[str, list[Contest]], looks: Looks) -> Spec:
    """`rows` are the contests to draw, by the title of their kind."""
    positions = sorted({sweep.position(contest) for contests in rows.values() for contest in contests})
    width = _WIDTH // len(positions)
    cells: list[Spec] = [
        {
            "kind": textwrap.fill(title, 40),
            "step": "\n".join(map(step_text, sweep.position(contest))),
            "colour": looks[min(row["backend"] for row in contest.winners)].colour if contest.timed else "#ffffff",
            "text": [*textwrap.wrap(_names(contest), int(width / _LETTER), max_lines=4), _lead(contest)],
        }
        for title, contests in rows.items()
        for contest in contests
    ]
    axis = {"labelExpr": "split(datum.value, '\\n')", "ticks": False, "domain": False, "labelAngle": 0, "labelLimit": 0}
    steps = ["\n".join(map(step_text, position)) for position in positions]
    lift = f"-{_LINE / 2} * (length(split(datum.value, '\\n')) - 1)"
    lines = max(max(len(cell["text"]), cell["kind"].count("\n") + 1) for cell in cells)
    text = {"type": "text", "lineHeight": _LINE, "dy": {"expr": f"-{_LINE / 2} * (length(datum.text) - 1)"}}
    return {
        "data": {"values": cells},
        "width": {"step": width},
        "height": {"step": _LINE * lines + 14},
        "encoding": {
            "x": {"field": "step", "sort": steps, "axis": axis | {"title": ", ".join(sweep.axis)}},
            "y": {
                "field": "kind",
                "sort": None,
                "axis": axis | {"title": None, "labelPadding": 6, "labelOffset": {"expr": lift}},
            },
        },
        "layer": [
            {
                "mark": {"type": "rect", "fillOpacity": 0.22, "stroke": "#ffffff", "strokeWidth": 3},
                "encoding": {"fill": {"field": "colour", "scale": None}},
            },
            {"mark": text, "encoding": {"text": {"field": "text"}}},
        ],
    }


def _names(contest: Contest) -> str:
    return few(sorted(" = ".join(sorted(map(row_label, team))) for team in contest.winning_teams), 3)


def _lead(contest: Contest) -> str:
    if not contest.timed:
        return "no exact result"
    parts = ["tie"] * (len(contest.winning_teams) > 1) + [f"{lead:.2f}×" for lead in [contest.lead] if lead]
    return (", ".join(parts) or "no rival") + " !" * any(map(rank_warnings, contest.winners))
