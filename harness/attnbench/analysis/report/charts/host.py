"""The kernel's time against what the host pays."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from attnbench.analysis.report.charts.bars import BAR_PITCH, label_room, name_rows
from attnbench.analysis.report.charts.canvas import MUTED, Canvas, Grid
from attnbench.analysis.report.charts.notes import row_notes, thinned
from attnbench.analysis.report.charts.palette import Looks
from attnbench.analysis.report.charts.scales import value_axis
from attnbench.analysis.report.charts.series import Lineup, Series
from attnbench.analysis.report.sweeps import Sweep
from attnbench.results.columns import Row, cell
from attnbench.results.standing import measured, time_of
from attnbench.results.wording import figure

_MOST_ROWS = 24
_COLUMN_WIDTH = 0.8
_HOST_MARKS = {"queued_ms": {"marker": "|", "ms": 11, "mew": 2}, "wall_ms": {"marker": "x", "ms": 5, "mew": 1.2}}


def draw_host(sweep: Sweep, looks: Looks, most_panels: int) -> Canvas | None:
    lineup = Lineup(sweep, looks)
    on_device = sweep.setup.timer != "host"
    own_name = "device" if on_device else "one call"
    notes = [
        f"Coloured mark: {'the time for which the device was busy' if on_device else 'the median call'}. "
        "| queued: each of many calls issued back to back, with a warm cache. × wall: one call and its wait.",
        *lineup.notes,
    ]
    picks = {contest: lineup.pick(contest.timed) for contest in sweep.contests}
    usable = [contest for contest, rows in picks.items() if any(len(_times(row)) > 1 for row in rows.values())]
    if not usable:
        return None
    usable.sort(key=lambda contest: time_of(contest.timed[0]))
    all_fit = len(usable) <= most_panels and sum(len(picks[contest]) for contest in usable) <= _MOST_ROWS
    most_cases = len(usable) if all_fit else 2 if most_panels > 2 else 1
    contests = thinned(usable, most_cases, "cases", notes, "the shortest and the longest")
    rows = [row for contest in contests for row in picks[contest].values()]
    most = max(len(picks[contest]) for contest in contests)
    left = label_room([series for contest in contests for series in picks[contest]])
    titles = list(map(sweep.case_title, contests))
    grid = Grid(titles, 1, BAR_PITCH * (most + 0.4), left, 0.45, right=3 * _COLUMN_WIDTH + 0.05)
    title = f"{'Device time' if on_device else 'One call'} against queued and wall time"
    canvas = Canvas(title, sweep, grid, [], notes + row_notes(contests, rows))
    for axes, contest in zip(canvas.panels, contests, strict=True):
        times = [time for row in picks[contest].values() for time in _times(row).values()]
        value_axis(axes, "x", min(times), max(times), logarithmic=True)
        name_rows(axes, list(picks[contest]), most)
        axes.set_xlabel("ms (log scale)", labelpad=2)
        _write_columns(axes, -0.95, [own_name, "| queued", "× wall"], color=MUTED)
        for y, (series, row) in enumerate(picks[contest].items()):
            _draw_row(axes, y, series, row)
            canvas.spots += [(axes, time, y, row) for time in _times(row).values()]
    return canvas


def _times(row: Row) -> dict[str, float]:
    return {column: cell(row, column) for column in ("time_ms", *_HOST_MARKS) if measured(row, column)}


def _draw_row(axes: Axes, y: int, series: Series, row: Row) -> None:
    times = _times(row)
    span = [min(times.values()), max(times.values())]
    axes.add_artist(Line2D(span, [y, y], color=series.look.colour, lw=3, alpha=0.35, gid=series.tag))
    axes.add_artist(Line2D([time_of(row)], [y], **series.style | {"markersize": series.look.marker_size * 1.3}))
    for column, mark in _HOST_MARKS.items():
        if column in times:
            axes.add_artist(Line2D([times[column]], [y], color="#222222", gid=series.tag, **mark))
    _write_columns(axes, y, [figure(times.get(column)) for column in ("time_ms", *_HOST_MARKS)], gid=series.tag)


def _write_columns(axes: Axes, y: float, texts: list[str], **style: str) -> None:
    place = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "annotation_clip": False}
    for column, text in enumerate(texts, start=1):
        axes.annotate(
            text, (1, y), (72 * _COLUMN_WIDTH * column, 0), ha="right", va="center_baseline", **place, **style
        )
