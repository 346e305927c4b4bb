"""What the charts share."""

import json
from dataclasses import dataclass
from typing import Any

from attnbench.analysis.answer.dimensions import step_text
from attnbench.analysis.answer.sweeps import Sweep

Spec = dict[str, Any]


def colour(name: str) -> Spec:
    """Refers to the parameter `theme`, which is one of the palette's."""
    return {"expr": f"theme.{name}"}


INK, MUTED = colour("ink"), colour("muted")
DIGITS = ",.3r"
_ROUND_NUMBERS = [float(f"{step}e{power}") for power in range(-9, 8) for step in (1, 2, 5)]
_LABELS: Spec = {"labelFontSize": 12, "labelColor": INK}
_AXIS_LINES = {"gridColor": colour("rule"), "domainColor": MUTED, "tickColor": MUTED}
CONFIG: Spec = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": _LABELS | {"titleFontSize": 12, "titleFontWeight": "normal", "titleColor": INK} | _AXIS_LINES,
    "header": _LABELS | {"labelFontWeight": "bold", "labelPadding": 4, "labelAnchor": "start"},
    "legend": _LABELS | {"orient": "top", "labelLimit": 240, "symbolLimit": 0, "direction": "horizontal"},
    "text": {"fontSize": 12, "color": INK},
    "rule": {"color": INK},
    "title": {"anchor": "start", "fontSize": 17, "subtitleFontSize": 12, "subtitleColor": MUTED, "offset": 12},
    "facet": {"spacing": 18},
    "range": {part: {"signal": f"pluck(looks, '{part}')"} for part in ("colour", "fill", "marker")},
}


@dataclass(frozen=True)
class Layout:
    """How whoever draws a chart chooses its panels, and fits them to a width."""

    panel: str  # the field that sets panels apart
    most: int  # of its values; more are thinned evenly
    margin: int  # pixels around a panel, for its axes
    least: int  # pixels in a panel's width
    across: int = 0  # the panels that belong side by side, where there is room
    widest: int = 720  # pixels in a panel's width
    most_series: int | None = 24  # the best placed are kept


def look(part: str, **more: Any) -> Spec:
    """An encoding by series. The parameter `looks` lists those that are drawn."""
    scale = {"domain": {"expr": "pluck(looks, 'series')"}, "range": part}
    return {"field": "series", "type": "nominal", "title": None, "scale": scale} | more


def marks(size: int, **more: Any) -> Spec:
    encoding = {"stroke": look("colour", **more), "fill": look("fill", **more), "shape": look("marker", **more)}
    return {"mark": {"type": "point", "size": size, "opacity": 1, "strokeWidth": 1.2}, "encoding": encoding}


def number(field: str, title: str | None, logarithmic: bool = False, **axis: Any) -> Spec:
    scale = {"type": "log", "nice": False} if logarithmic else {"zero": True, "nice": 20}
    axis = {"title": title, "format": ",~r", "labelOverlap": "greedy", "labelSeparation": 4} | axis
    ticks = {"values": _ROUND_NUMBERS} if logarithmic else {"tickCount": 5}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": ticks | axis}


def headroom(channel: str, low: str, high: str) -> Spec:
    """An unseen layer that widens a logarithmic scale, so that even a short one holds a round number."""
    encoding = {channel: {"field": "room_low"}, f"{channel}2": {"field": "room_high"}}
    transform = calculate(room_low=f"datum.{low} / 1.6", room_high=f"datum.{high} * 1.6")
    return {"transform": transform, "mark": {"type": "rule", "strokeWidth": 0}, "encoding": encoding}


def swept(sweep: Sweep) -> Spec:
    """A tick at each measured value. Columns that move together share a tick, one below the other."""
    positions = sorted(set(map(sweep.position, sweep.contests)))
    steps, labels = [at[0] for at in positions], [list(map(step_text, at)) for at in positions]
    axis = {
        "title": sweep.axis[0] + (f" ({', '.join(sweep.axis[1:])} below)" if sweep.axis[1:] else ""),
        "values": steps,
        "labelExpr": f"{json.dumps(labels)}[indexof({steps}, datum.value)]",
        "labelOverlap": "greedy",
        "labelSeparation": 6,
        "labelFlush": False,
        "grid": False,
    }
    return {
        "field": "step",
        "type": "quantitative",
        "scale": {"type": "log", "nice": False, "padding": 14},
        "axis": axis,
    }


def by_series(order: str, descending: bool = False, op: str = "min") -> Spec:
    """An axis with a line for each series."""
    sort = {"field": order, "op": op, "order": "descending" if descending else "ascending"}
    return {
        "field": "series",
        "type": "nominal",
        "sort": sort,
        "axis": {"title": None, "ticks": False, "labelLimit": 190, "labelPadding": 6},
    }


def panels(
    layout: Layout, transform: list[Spec], panel: Spec, own_scales: str = "", field: str = "", order: str = "contest"
) -> Spec:
    header = {"title": None, "labelExpr": "split(datum.value, '\\n')"}
    return {
        "usermeta": vars(layout),
        "data": {"name": "records"},
        "transform": transform,
        "facet": {"field": field or layout.panel, "sort": {"field": order, "op": "min"}, "header": header},
        "spec": panel,
        "align": "each",
        "resolve": {
            "scale": dict.fromkeys(own_scales, "independent"),
            "axis": {"x": "independent", "y": "independent"},
        },
    }


def calculate(**fields: str) -> list[Spec]:
    return [{"calculate": expression, "as": name} for name, expression in fields.items()]
