"""Charts in which a row is a dot: against the host's times, against its error, and against another GPU."""

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.charts.parts import (
    DIGITS,
    INK,
    MUTED,
    Layout,
    Spec,
    by_series,
    calculate,
    headroom,
    look,
    marks,
    number,
    panels,
)
from attnbench.analysis.report.series import Lineup

_HOST_LINES = 24
_COLUMN = 60


def host(sweep: Sweep) -> Spec:
    times = {
        "time_ms": "device" if sweep.setup.timer != "host" else "one call",
        "queued_ms": "| queued",
        "wall_ms": "+ wall",
    }
    known = [f"(datum.{name} || datum.time_ms)" for name in times]
    ink = {"color": INK, "opacity": 1}
    layers: list[Spec] = [
        headroom("x", "least", "most"),
        {
            "mark": {"type": "rule", "strokeWidth": 4, "opacity": 0.35},
            "encoding": {"x": {"field": "least"}, "x2": {"field": "most"}, "stroke": look("colour", legend=None)},
        },
        marks(90, legend=None),
        {"mark": {"type": "tick", "thickness": 2, "size": 14} | ink, "encoding": {"x": {"field": "queued_ms"}}},
        {"mark": {"type": "text", "text": "+", "fontSize": 17} | ink, "encoding": {"x": {"field": "wall_ms"}}},
    ]
    for column, name in enumerate(times, start=1):
        mark, edge = {"type": "text", "align": "right", "dx": _COLUMN * column}, {"x": {"value": "width"}}
        layers.append({"mark": mark, "encoding": edge | {"text": {"field": f"{name}_text"}}})
        title = {"text": {"field": f"{name}_heading"}, "y": {"value": -7}}
        layers.append({"mark": mark | {"color": MUTED}, "encoding": edge | title})
    transform = [
        {"window": [{"op": "row_number", "as": "line"}], "groupby": ["panel"]},
        *calculate(least=f"min({', '.join(known)})", most=f"max({', '.join(known)})"),
        *calculate(**{f"{name}_text": f"datum.{name} ? format(datum.{name}, '{DIGITS}') : ''" for name in times}),
        *calculate(**{f"{name}_heading": f"datum.line == 1 ? '{text}' : ''" for name, text in times.items()}),
    ]
    encoding = {"x": number("time_ms", "ms (log scale)", True), "y": by_series("time_ms")}
    most = max(2, _HOST_LINES // len(Lineup(sweep).series))
    panel = {"height": {"step": 19}, "encoding": encoding, "layer": layers}
    return panels(Layout("panel", most, 215 + 3 * _COLUMN, 300), transform, panel, "xy")


def accuracy(sweep: Sweep) -> Spec:
    """A row is among the best trade-offs if no faster one is as accurate."""
    by_time = {"groupby": ["panel"], "sort": [{"field": "time_ms"}], "ignorePeers": True}
    transform = [
        *calculate(error="max(datum.mean_error, 1e-9)"),
        {"window": [{"op": "min", "field": "error", "as": "best_so_far"}]} | by_time,
        {"window": [{"op": "lag", "field": "best_so_far", "as": "best_faster"}]} | by_time,
        *calculate(is_best="!isValid(datum.best_faster) || datum.error < 0.95 * datum.best_faster"),
    ]
    best = [{"filter": "datum.is_best"}]
    ring = {"type": "point", "size": 330, "color": INK, "strokeWidth": 1, "opacity": 1}
    x, y = number("error", "mean error (log scale)", True, format=".0e"), number("time_ms", "ms (log scale)", True)
    panel = {
        "height": 250,
        "encoding": {"x": x, "y": y},
        "layer": [
            {"transform": best, "mark": {"type": "line", "color": MUTED, "strokeDash": [4, 3], "strokeWidth": 1}},
            headroom("x", "error", "error"),
            headroom("y", "time_ms", "time_ms"),
            {"transform": best, "mark": ring},
            marks(70),
            {
                "transform": best,
                "mark": {"type": "text", "dx": 13, "align": "left", "limit": 150},
                "encoding": {"text": {"field": "label"}},
            },
        ],
    }
    return panels(Layout("panel", 12, 78, 220), transform, panel, "y")


def gpus(sweep: Sweep) -> Spec:
    x = {"field": "speedup", "type": "quantitative", "scale": {"zero": False, "padding": 12}}
    dots = marks(60, legend=None)
    dots["mark"]["opacity"] = 0.7
    dots["encoding"] |= {
        "x": x | {"axis": {"title": "times as fast", "tickCount": 8}},
        "y": by_series("speedup", descending=True, op="median"),
    }
    even = {"mark": {"type": "rule", "color": MUTED}, "encoding": {"x": {"datum": 1, "type": "quantitative"}}}
    transform = calculate(title="datum.device + ' against ' + datum.base_device")
    panel = {"height": {"step": 19}, "layer": [even, dots]}
    return panels(Layout("device", 1, 215, 300), transform, panel, field="title")
