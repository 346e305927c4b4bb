"""Which rows make one line or one bar."""

import collections
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.grouping import grouped
from attnbench.results.columns import Row
from attnbench.results.standing import time_of
from attnbench.results.wording import label, row_label

MOST_VARIANTS = 3


@dataclass(frozen=True)
class ChartSeries:
    label: str
    backend: str
    variant: int  # which of its backend's series this is


class Lineup:
    """The series of a sweep, best placed first. A backend with many variants is one series: its best variant."""

    def __init__(self, sweep: Sweep) -> None:
        by_backend = grouped(sweep.timed + sweep.lossy, lambda row: row["backend"])
        self._series: dict[tuple[str, str], ChartSeries] = {}
        for backend in dict.fromkeys([*_best_placed(sweep), *by_backend]):
            variants = {row["variant"]: row_label(row) for row in by_backend[backend]}
            best = ChartSeries(f"{backend} [best variant]", backend, 0)
            for index, variant in enumerate(sorted(variants, key=lambda name: (name != "default", name))):
                own = best if len(variants) > MOST_VARIANTS else ChartSeries(variants[variant], backend, index)
                self._series[backend, variant] = own
        self.series = list(dict.fromkeys(self._series.values()))

    def of(self, row: Row) -> ChartSeries:
        return self._series[row["backend"], row["variant"]]

    def add(self, backend: str, variant: str) -> ChartSeries:
        """Returns its series, which is new if only earlier runs have a time for it."""
        if (backend, variant) not in self._series:
            self._series[backend, variant] = ChartSeries(label(backend, variant), backend, 0)
            self.series.append(self._series[backend, variant])
        return self._series[backend, variant]

    def pick(self, rows: Iterable[Row], cost: Callable[[Row], float] = time_of) -> dict[ChartSeries, Row]:
        """One row for each series, from the rows of one case."""
        chosen: dict[ChartSeries, Row] = {}
        for row in sorted(rows, key=cost):
            chosen.setdefault(self.of(row), row)
        return chosen


def _best_placed(sweep: Sweep) -> list[str]:
    """Backends by their usual distance from the fastest, so that a legend reads in the order of its lines."""
    ratios = collections.defaultdict(list)
    for contest in sweep.contests:
        for backend, rows in grouped(contest.timed, lambda row: row["backend"]).items():
            ratios[backend].append(time_of(rows[0]) / time_of(contest.timed[0]))
    return sorted(ratios, key=lambda backend: (statistics.geometric_mean(ratios[backend]), backend))
