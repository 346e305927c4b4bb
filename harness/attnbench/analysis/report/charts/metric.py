"""One figure of each row: as lines along the swept axis, or as bars where there is only one step."""

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.charts.parts import (
    DIGITS,
    Layout,
    Spec,
    by_series,
    calculate,
    headroom,
    look,
    marks,
    number,
    panels,
    swept,
)
from attnbench.results.standing import measured, time_of

_LOG_ABOVE = 8  # a range narrower than this reads better from zero
_WIDTHS = {"field": "width", "type": "quantitative", "scale": None}


def metric(field: str, unit: str, power_of_time: int, sweep: Sweep) -> Spec:
    """`power_of_time` is 1 for a time, -1 for a rate, and 0 for a figure with no interval."""
    return panels(Layout("panel", 12, 190, 220), _values(field, power_of_time), bars(unit, power_of_time < 0), "xy")


def metric_along_axis(field: str, unit: str, power_of_time: int, sweep: Sweep) -> Spec:
    logarithmic = power_of_time >= 0 and _is_wide([measured(row, field) for row in sweep.timed])
    panel = lines(sweep, unit + " (log scale)" * logarithmic, logarithmic)
    return panels(Layout("kind", 12, 78, 210), _values(field, power_of_time), panel)


def phases(sweep: Sweep) -> Spec:
    """Three panels for each case."""
    return panels(Layout("pair", 4, 190, 130, 3), _both_phases(), bars(None, False), "xy", "title", "order")


def phases_along_axis(sweep: Sweep) -> Spec:
    panel = lines(sweep, None, _is_wide(list(map(time_of, sweep.timed))))
    text = {"mark": {"type": "text", "dy": -11}, "encoding": {"text": {"field": "value", "format": ".1f"}}}
    panel["layer"].append(text | {"transform": [{"filter": "datum.key == 'ratio' && length(looks) <= 2"}]})
    return panels(Layout("pair", 4, 66, 160, 3), _both_phases(), panel, "y", "title", "order")


def _values(field: str, power_of_time: int) -> list[Spec]:
    return calculate(
        value=f"datum.{field}",
        low=f"datum.value * pow(datum.time_low_ms / datum.time_ms, {power_of_time})",
        high=f"datum.value * pow(datum.time_high_ms / datum.time_ms, {power_of_time})",
    )


def _both_phases() -> list[Spec]:
    """Makes three marks of each record. `key` says which: the forward row's time, its own, or their ratio."""
    part = "indexof(['forward_ms', 'time_ms', 'ratio'], datum.key)"
    endings = "['fwd, ms', datum.phase + ', ms', datum.phase + ' ÷ fwd']"
    return [
        {"joinaggregate": [{"op": "min", "field": "contest", "as": "first"}], "groupby": ["pair"]},
        *calculate(ratio="datum.time_ms / datum.forward_ms"),
        {"fold": ["forward_ms", "time_ms", "ratio"]},
        *calculate(
            title=f"replace(datum.pair, /\\w+$/, '') + {endings}[{part}]",
            order=f"3 * datum.first + {part}",
            warned=f"[datum.forward_warned, datum.warned, datum.forward_warned || datum.warned][{part}]",
            low="datum.value",
            high="datum.value",
        ),
    ]


def lines(sweep: Sweep, unit: str | None, logarithmic: bool) -> Spec:
    line = {"stroke": look("colour"), "strokeDash": {"field": "dash", "scale": None}, "detail": {"field": "segment"}}
    interval = {"stroke": look("colour"), "y": {"field": "low"}, "y2": {"field": "high"}}
    points = marks(60)
    points["encoding"]["size"] = {"field": "area", "type": "quantitative", "scale": None}
    return {
        "height": 290,
        "transform": calculate(
            width="1.6 + 2 * datum.halo",
            area="55 + 55 * datum.halo",
            dash="looks[indexof(pluck(looks, 'series'), datum.series)].dash",
        ),
        "encoding": {"x": swept(sweep), "y": number("value", unit, logarithmic)},
        "layer": [
            *[headroom("y", "value", "value")] * logarithmic,
            {"mark": "line", "encoding": line | {"strokeWidth": _WIDTHS}},
            {"mark": "rule", "encoding": interval},
            points,
        ],
    }


def bars(unit: str | None, is_rate: bool) -> Spec:
    text = f"format(datum.value, '{DIGITS}') + (datum.warned ? ' !' : '')"
    return {
        "height": {"step": 19},
        "transform": calculate(text=text, end="max(datum.low, datum.high)", room="datum.end * 1.2"),
        "encoding": {"x": number("value", unit, tickCount=3), "y": by_series("value", descending=is_rate)},
        "layer": [
            {
                "mark": {"type": "bar", "height": 13},
                "encoding": {"fill": look("fill", legend=None), "stroke": look("colour", legend=None)},
            },
            {"mark": "rule", "encoding": {"x": {"field": "low"}, "x2": {"field": "high"}}},
            {
                "mark": {"type": "text", "align": "left", "dx": 4},
                "encoding": {"x": {"field": "end"}, "text": {"field": "text"}},
            },
            {"mark": {"type": "rule", "strokeWidth": 0}, "encoding": {"x": {"field": "room"}}},  # keeps the text inside
        ],
    }


def _is_wide(values: list[float | None]) -> bool:
    known = [value for value in values if value is not None]
    return bool(known) and 0 < _LOG_ABOVE * min(known) < max(known)
