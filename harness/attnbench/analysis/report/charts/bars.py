"""Panels as bars, for cases that are no sweep."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from attnbench.analysis.report.charts.canvas import (
    CHARACTER,
    LINE,
    MUTED,
    NO_BREAK,
    WIDTH,
    Canvas,
    Grid,
    shortened,
    wrapped,
)
from attnbench.analysis.report.charts.panels import Panel, Point
from attnbench.analysis.report.charts.scales import value_axis
from attnbench.analysis.report.charts.series import Series
from attnbench.analysis.report.sweeps import Sweep
from attnbench.results.wording import figure

BAR_PITCH = 0.24
_SPOT_INCHES = 0.2  # near enough for the whole bar to answer to the pointer


def draw_bars(title: str, sweep: Sweep, panels: list[Panel], notes: list[str]) -> Canvas:
    left = label_room([point.series for panel in panels for point in panel.points])
    columns = 2 if len(panels) > 1 and left < WIDTH / 4 else 1
    most = max(len(panel.points) for panel in panels)
    chosen = [_chosen_variants(panel, WIDTH / columns - 0.4) for panel in panels]
    below = 0.45 + LINE * max(map(len, chosen))
    grid = Grid([panel.title for panel in panels], columns, BAR_PITCH * (most + 0.4), left, below)
    is_warned = any(point.row["warnings"] for panel in panels for point in panel.points)
    canvas = Canvas(title, sweep, grid, [], notes + ["! marks a row with a warning."] * is_warned)
    for axes, panel, caption in zip(canvas.panels, panels, chosen, strict=True):
        points = sorted(panel.points, key=lambda point: point.value, reverse=panel.is_rate)
        value_axis(axes, "x", 0, max((point.high for point in points), default=0) * (1 + 0.5 / grid.width), False)
        name_rows(axes, [point.series for point in points], most)
        axes.set_xlabel(panel.unit, labelpad=2)
        offset = {"xytext": (-72 * (left - 0.1), -31), "textcoords": "offset points", "xycoords": "axes fraction"}
        axes.annotate("\n".join(caption), (0, 0), va="top", size=8, color=MUTED, **offset)
        for y, point in enumerate(points):
            _draw_bar(axes, y, point)
            gaps = int(point.value / axes.get_xlim()[1] * grid.width / _SPOT_INCHES) + 1
            canvas.spots += [(axes, point.value * step / gaps, y, point.row) for step in range(gaps + 1)]
    return canvas


def label_room(series: list[Series]) -> float:
    return max(len(shortened(one.label)) for one in series) * CHARACTER + 0.2


def name_rows(axes: Axes, series: list[Series], most: int) -> None:
    axes.set_ylim(most - 0.3, -0.7)
    axes.set_yticks(range(len(series)), [shortened(one.label) for one in series])
    axes.tick_params(axis="y", length=0, pad=6)


def _draw_bar(axes: Axes, y: int, point: Point) -> None:
    series = point.series
    hatch = ("", "////", "....")[series.variant]
    axes.barh(y, point.value, 0.7, color=series.look.colour, hatch=hatch, edgecolor="white", lw=0, gid=series.tag)
    if point.low < point.high:
        axes.add_artist(
            Line2D([point.low, point.high], [y, y], color="#333333", lw=1, marker="|", ms=5, gid=series.tag)
        )
    text = f"{NO_BREAK}{figure(point.value)}{' !' if point.row['warnings'] else ''}"
    axes.text(point.high, y, text, va="center_baseline", gid=series.tag)


def _chosen_variants(panel: Panel, inches: float) -> list[str]:
    rows = [point.row for point in panel.points if point.series.is_best_of_many]
    return [line for row in rows for line in wrapped(f"best {row['backend']}: {row['variant']}", inches * 1.1)]
