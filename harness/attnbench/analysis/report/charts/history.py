"""A panel for each case, with its time at each commit."""

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.charts.parts import Layout, Spec, calculate, look, marks, number, panels


def history(sweep: Sweep) -> Spec:
    commits = {
        "field": "commit",
        "type": "ordinal",
        "sort": {"field": "commit_order", "op": "min"},
        "axis": {"title": "commit, oldest first", "labelAngle": -45, "labelOverlap": "greedy"},
    }
    interval = {"stroke": look("colour"), "y": {"field": "time_low_ms"}, "y2": {"field": "time_high_ms"}}
    failure = {
        "transform": [{"filter": "!datum.exact"}, *calculate(word="split(datum.status, ' ')[0]")],
        "mark": {"type": "text", "angle": 270, "align": "left", "strokeWidth": 0.4},
        "encoding": {"y": {"value": 216}, "text": {"field": "word"}, "stroke": look("colour")},
    }
    timed = {
        "transform": [{"filter": "datum.exact"}],
        "encoding": {"y": number("time_ms", "ms")},
        "layer": [
            {"mark": "line", "encoding": {"stroke": look("colour"), "detail": {"field": "history_line"}}},
            {"mark": "rule", "encoding": interval},
            marks(60),
        ],
    }
    panel = {"height": 220, "encoding": {"x": commits}, "layer": [timed, failure]}
    return panels(Layout("history_case", 12, 78, 280), [], panel, "y", order="history_order")
