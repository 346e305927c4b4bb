"""One metric: against the swept axis, or case by case."""

from attnbench.analysis.report.charts.bars import draw_bars
from attnbench.analysis.report.charts.canvas import Canvas
from attnbench.analysis.report.charts.lines import draw_lines
from attnbench.analysis.report.charts.notes import row_notes, thinned
from attnbench.analysis.report.charts.palette import Looks
from attnbench.analysis.report.charts.panels import Panel, Point
from attnbench.analysis.report.charts.series import Lineup
from attnbench.analysis.report.contests import Contest
from attnbench.analysis.report.metrics import Metric
from attnbench.analysis.report.sweeps import Kind, Sweep
from attnbench.results.wording import count_of

MOST_STEPS = 32
_MOST_BAR_PANELS = 6


def draw_metric(metric: Metric, sweep: Sweep, looks: Looks, most_panels: int) -> Canvas | None:
    def has_value(kind: Kind) -> bool:
        return any(metric.value(row) is not None for contest in kind.contests for row in contest.timed)

    lineup = Lineup(sweep, looks)
    notes = [metric.note, *lineup.notes]
    most = most_panels if sweep.axis else min(most_panels, _MOST_BAR_PANELS)
    kinds = thinned(list(filter(has_value, sweep.kinds())), most, "kinds of case", notes)
    shown = [thinned(kind.contests, MOST_STEPS, "points on a line", notes) for kind in kinds]
    panels = [
        Panel(
            kind.title,
            metric.unit,
            [point for contest in contests for point in _points(metric, sweep, lineup, contest)],
            metric.is_rate,
            tuple(map(sweep.position, contests)),
        )
        for kind, contests in zip(kinds, shown, strict=True)
    ]
    if not (points := [point for panel in panels for point in panel.points]):
        return None
    if lacking := sum(metric.value(row) is None for row in sweep.timed):
        notes.append(f"This figure is not known for {count_of(lacking, 'timed row')}.")
    if metric.power_of_time:
        notes.insert(0, "Medians, with 95% intervals; a narrow one hides behind its mark.")
    if sweep.axis and len({point.series for point in points}) > 3:
        notes[0] = f"{notes[0]} Where lines coincide, the lower ones are wider.".strip()
    notes = [*dict.fromkeys(filter(None, notes)), *row_notes(sweep.contests, [point.row for point in points])]
    title = f"{metric.title} ({'higher' if metric.is_rate else 'lower'} is better)"
    if not sweep.axis:
        return draw_bars(title, sweep, panels, notes)
    legend = lineup.in_order(point.series for point in points)
    columns = {1: 1, 2: 2, 3: 3, 4: 2, 5: 3, 6: 3, 9: 3}.get(len(panels), 4)
    return draw_lines(title, sweep, _pairs_upright(panels) if len(panels) == 6 else panels, legend, notes, columns)


def _pairs_upright(panels: list[Panel]) -> list[Panel]:
    """Three pairs in two rows of three: each pair gets a column, or the second would be split between the rows."""
    endings = [panel.title.rpartition(", ")[2] for panel in panels]
    return panels[0::2] + panels[1::2] if endings == endings[:2] * 3 else panels


def _points(metric: Metric, sweep: Sweep, lineup: Lineup, contest: Contest) -> list[Point]:
    return [
        Point(series, sweep.position(contest), value, *metric.interval(row, value), row)
        for series, row in lineup.pick(contest.timed).items()
        if (value := metric.value(row)) is not None
    ]
