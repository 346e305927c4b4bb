"""Each backend's time over the best time of its case, as a grid in which no mark can hide another."""

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.charts.parts import DIGITS, Layout, Spec, calculate, colour, panels, swept

CLOSE = 1.25  # a backend that comes this close to the best, in any case of a panel, has a line there
LEAST_LINES = 5
_CELL = 48
_SMALLEST_FONT = 8


def leaders(sweep: Sweep) -> Spec:
    """A panel for each case."""
    text = f"datum.times + '×  ·  ' + format(datum.time_ms, '{DIGITS}') + ' ms'"
    return _grid(Layout("panel", 24, 175, 150, widest=260, most_series=None), text, {})


def leaders_along_axis(sweep: Sweep) -> Spec:
    """A panel for each kind of case, with a column for each step of the swept axis."""
    steps = len(set(map(sweep.position, sweep.contests)))
    axis = swept(sweep)["axis"] | {"ticks": False, "domain": False, "labelAngle": 0}
    del axis["values"]
    layout = Layout("kind", 12, 130, min(_CELL * max(steps, 4) - 4, 720), widest=2 * _CELL * steps, most_series=None)
    return _grid(layout, "datum.times", {"x": {"field": "step", "type": "ordinal", "axis": axis}})


def _grid(layout: Layout, text: str, columns: Spec) -> Spec:
    """Slow backends fold into the last line, which shows the fastest of them, if the parameter `fold` is true."""
    panel = layout.panel
    by_closeness = [{"field": "closest"}, {"field": "series"}]
    transform = [
        _across(["contest"], best=("min", "time_ms")),
        *calculate(ratio="datum.time_ms / datum.best", log_ratio="log(datum.ratio)"),
        _across([panel, "series"], closest=("min", "ratio"), usual=("mean", "log_ratio")),
        {"window": [{"op": "dense_rank", "as": "place"}], "groupby": [panel], "sort": by_closeness},
        *calculate(slow=f"fold && datum.place > {LEAST_LINES} && datum.closest > {CLOSE}"),
        _across([panel, "slow"], alike=("distinct", "series")),
        _across([] if columns else [panel], steps=("distinct", "step")),
        *calculate(folded="datum.slow && datum.alike > 1"),
        {"window": [{"op": "row_number", "as": "nth"}], "groupby": ["contest", "folded"], "sort": [{"field": "ratio"}]},
        {"filter": "!datum.folded || datum.nth == 1"},
        *calculate(
            line="datum.folded ? 'best of ' + datum.alike + ' slower' : datum.series",
            line_order="datum.folded ? 1000 : datum.usual",
            times="format(datum.ratio, datum.ratio < 10 ? '.2f' : ',.0f')",
            font="min(12, panelWidth / datum.steps / 3.3)",
            text=f"datum.font < {_SMALLEST_FONT} ? '' : {text} + (datum.warned ? '!' : '')",
            strength="0.07 + 0.93 * pow(datum.ratio, -9)",
        ),
    ]
    lines = {
        "field": "line",
        "type": "nominal",
        "sort": {"field": "line_order", "op": "min"},
        "axis": {"title": None, "ticks": False, "domain": False, "labelLimit": 170, "labelPadding": 6},
    }
    cell = {"type": "rect", "fill": colour("best"), "stroke": colour("paper"), "strokeWidth": 2}
    font = {"fontSize": {"expr": "datum.font"}, "fontWeight": {"expr": "datum.ratio == 1 ? 'bold' : 'normal'"}}
    layers = [
        {"mark": cell, "encoding": {"fillOpacity": {"field": "strength", "type": "quantitative", "scale": None}}},
        {"mark": {"type": "text"} | font, "encoding": {"text": {"field": "text"}}},
    ]
    return panels(layout, transform, {"height": {"step": 21}, "encoding": {"y": lines} | columns, "layer": layers}, "y")


def _across(group: list[str], **fields: tuple[str, str]) -> Spec:
    """Gives each record some statistics of its group."""
    statistics = [{"op": op, "field": field, "as": name} for name, (op, field) in fields.items()]
    return {"joinaggregate": statistics, "groupby": group}
