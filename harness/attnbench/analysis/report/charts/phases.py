"""Forward against backward: the time of each, and their ratio."""

from dataclasses import dataclass

from attnbench.analysis.report.charts.bars import draw_bars
from attnbench.analysis.report.charts.canvas import Canvas
from attnbench.analysis.report.charts.lines import draw_lines
from attnbench.analysis.report.charts.metric import MOST_STEPS
from attnbench.analysis.report.charts.notes import row_notes, thinned
from attnbench.analysis.report.charts.palette import Looks
from attnbench.analysis.report.charts.panels import Panel, Point
from attnbench.analysis.report.charts.scales import Position
from attnbench.analysis.report.charts.series import Lineup, Series
from attnbench.analysis.report.contests import Contest
from attnbench.analysis.report.sweeps import Sweep
from attnbench.grouping import grouped
from attnbench.results.columns import Row
from attnbench.results.standing import interval_of, time_of
from attnbench.results.wording import row_label

_MOST_LABELLED_LINES = 2


@dataclass(frozen=True)
class Pair:
    """One variant on one shape, in both phases."""

    series: Series
    position: Position
    forward: Row
    backward: Row

    def time(self, row: Row) -> Point:
        return Point(self.series, self.position, time_of(row), *interval_of(row), row)

    def ratio(self) -> Point:
        over, under = self.time(self.backward), self.time(self.forward)
        ratios = (over.value / under.value, over.low / under.high, over.high / under.low)
        return Point(self.series, self.position, *ratios, self.backward)


def draw_phases(sweep: Sweep, looks: Looks, most_panels: int) -> Canvas | None:
    lineup = Lineup(sweep, looks)
    notes = ["Each ratio is of one variant's two times. A variant that lacks either phase is not drawn.", *lineup.notes]
    found = []
    for kind in sweep.kinds(across=["phase"]):
        steps = grouped(kind.contests, sweep.position)
        for phase in ("bwd", "fwdbwd"):
            if pairs := [pair for at, contests in steps.items() for pair in _pairs(lineup, at, contests, phase)]:
                found.append((kind.title, phase, list(steps), pairs))
    if not found:
        return None
    panels = []
    for title, phase, positions, pairs in thinned(found, max(most_panels // 3, 1), "kinds of case", notes):
        kept = tuple(thinned(positions, MOST_STEPS, "points on a line", notes))
        pairs = [pair for pair in pairs if pair.position in kept]
        prefix, ratio = f"{title}, " if title else "", f"{phase} ÷ fwd"
        is_sparse = len({pair.series for pair in pairs}) <= _MOST_LABELLED_LINES and len(kept) <= 8
        panels += [
            Panel(f"{prefix}fwd", "ms", [pair.time(pair.forward) for pair in pairs], steps=kept),
            Panel(f"{prefix}{phase}", "ms", [pair.time(pair.backward) for pair in pairs], steps=kept),
            Panel(f"{prefix}{ratio}", ratio, [pair.ratio() for pair in pairs], True, kept, is_sparse),
        ]
    drawn = [point for panel in panels if panel.unit == "ms" for point in panel.points]
    if not drawn:
        return None
    notes = [*dict.fromkeys(notes), *row_notes(sweep.contests, [point.row for point in drawn])]
    title = "Forward against backward"
    if not sweep.axis:
        return draw_bars(title, sweep, panels[0::3] + panels[1::3] + panels[2::3], notes)  # a column to each kind
    return draw_lines(title, sweep, panels, lineup.in_order(point.series for point in drawn), notes, columns=3)


def _pairs(lineup: Lineup, position: Position, contests: list[Contest], phase: str) -> list[Pair]:
    rows = [row for contest in contests for row in contest.timed]
    forward = {row_label(row): row for row in rows if row["phase"] == "fwd"}
    backward = [row for row in rows if row["phase"] == phase and row_label(row) in forward]
    chosen = lineup.pick(backward, cost=lambda row: time_of(row) + time_of(forward[row_label(row)]))
    return [Pair(series, position, forward[row_label(row)], row) for series, row in chosen.items()]
