"""Panels as lines along the swept axis."""

import math
from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from attnbench.analysis.report.charts.canvas import LINE, Canvas, Grid
from attnbench.analysis.report.charts.panels import Panel, Point
from attnbench.analysis.report.charts.scales import Position, swept_axis, value_axis
from attnbench.analysis.report.charts.series import Series
from attnbench.analysis.report.sweeps import Sweep
from attnbench.grouping import grouped

_LOG_ABOVE = 8  # a range narrower than this reads better from zero
_MARKER_INCHES = 0.04
_LINE_INCHES = 0.012
_MOST_HALOS = 2

Hides = Callable[[float, float, float], bool]  # whether two values are drawn within so many inches of each other


def draw_lines(
    title: str, sweep: Sweep, panels: list[Panel], legend: list[Series], notes: list[str], columns: int
) -> Canvas:
    height = {1: 4.2, 2: 3.3, 3: 2.9}.get(columns, 2.7) * (0.85 if len(panels) > columns else 1)
    grid = Grid([panel.title for panel in panels], columns, height, 0.68, 0.28 + LINE * len(sweep.axis), right=0.05)
    canvas = Canvas(title, sweep, grid, legend, notes)
    positions = sorted({step for panel in panels for step in panel.steps})
    alike = grouped(panels, lambda panel: panel.unit)
    for index, (axes, panel) in enumerate(zip(canvas.panels, panels, strict=True)):
        points = [point for other in alike[panel.unit] for point in other.points]
        low, high = min((point.low for point in points), default=0), max((point.high for point in points), default=0)
        logarithmic = not panel.is_rate and 0 < _LOG_ABOVE * low < high
        value_axis(axes, "y", low, high, logarithmic)
        swept_axis(axes, sweep.axis, positions, grid.width)
        if index % columns == 0 or panel.unit != panels[index - 1].unit:
            axes.set_ylabel(panel.unit + " (log scale)" * logarithmic, va="top")
        # Placed here, or matplotlib would measure every tick label to find room.
        axes.yaxis.set_label_coords(-grid.left / grid.width, 0.5)
        axes.xaxis.set_label_coords(0.5, -(0.12 + 0.15 * len(sweep.axis)) / height)
        _draw_panel(axes, panel, legend, _closeness(axes, height), most_markers=max(int(grid.width * 3), 6))
        canvas.spots += [(axes, point.position[0], point.value, point.row) for point in panel.points]
    return canvas


def _closeness(axes: Axes, inches: float) -> Hides:
    bottom, top = axes.get_ylim()
    if axes.get_yscale() == "log":
        return lambda one, other, reach: abs(math.log(one / other)) < reach / inches * math.log(top / bottom)
    return lambda one, other, reach: abs(one - other) < reach / inches * (top - bottom)


def _draw_panel(axes: Axes, panel: Panel, legend: list[Series], hides: Hides, most_markers: int) -> None:
    by_series = grouped(panel.points, lambda point: point.series)
    above: list[dict[Position, float]] = []
    for series in filter(by_series.__contains__, legend):
        points = by_series[series]
        values = {point.position: point.value for point in points}
        # Backends that run one kernel have one line. The lower ones are drawn wider, to show around the upper.
        covers = sum(_lies_under(values, other, hides) for other in above)
        halo = min(covers, _MOST_HALOS)
        size = series.look.marker_size * 0.85 * (1.6 if halo == 1 else 1)
        style = series.style | {"markersize": size, "linewidth": 1.4 + 1.6 * halo, "zorder": 3 - len(above) / 1000}
        ys = [values.get(step, math.nan) for step in panel.steps]
        # A line with gaps keeps all its markers, because a lone point has nothing else to show it.
        stride = math.ceil(len(ys) / most_markers) if len(values) == len(ys) else 1
        axes.add_artist(Line2D([step[0] for step in panel.steps], ys, markevery=(len(above) % stride, stride), **style))
        above.append(values)
        _draw_intervals(axes, series, [point for point in points if not hides(point.low, point.high, _MARKER_INCHES)])
        for point in points if panel.is_labelled else ():
            offset = {"xytext": (0, 6), "textcoords": "offset points", "gid": series.tag}
            axes.annotate(f"{point.value:.1f}", (point.position[0], point.value), ha="center", size=8, **offset)


def _lies_under(line: dict[Position, float], other: dict[Position, float], hides: Hides) -> bool:
    hidden = sum(at in other and hides(value, other[at], _LINE_INCHES) for at, value in line.items())
    return hidden > len(line) / 2


def _draw_intervals(axes: Axes, series: Series, points: list[Point]) -> None:
    if points:
        xs = [point.position[0] for point in points for _ in range(3)]
        ys = [y for point in points for y in (point.low, point.high, math.nan)]
        axes.add_artist(Line2D(xs, ys, color=series.look.colour, linewidth=1, marker="_", markersize=5, gid=series.tag))
