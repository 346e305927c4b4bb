"""Which rows make one line or one bar, and how it looks."""

import collections
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from attnbench.analysis.report.charts.palette import Look, Looks
from attnbench.analysis.report.sweeps import Sweep
from attnbench.grouping import grouped
from attnbench.results.columns import Row
from attnbench.results.standing import time_of
from attnbench.results.wording import row_label

MOST_BACKENDS = 20
_DASHES = ("-", "--", ":")


@dataclass(frozen=True)
class Series:
    label: str
    look: Look
    variant: int = 0  # which of its backend's series this is
    is_best_of_many: bool = False

    @property
    def style(self) -> dict[str, Any]:
        return {
            "color": self.look.colour,
            "linestyle": _DASHES[self.variant],
            "marker": self.look.marker,
            "markersize": self.look.marker_size,
            "markerfacecolor": "white" if self.variant else self.look.colour,
            "gid": self.tag,
        }

    @property
    def tag(self) -> str:
        """What the page's filter finds its artists by."""
        return f"slot-{self.look.slot}"


class Lineup:
    """The series of a sweep. A backend with more variants than there are dashes is one series: its best variant."""

    def __init__(self, sweep: Sweep, looks: Looks) -> None:
        by_backend = grouped(sweep.timed, lambda row: row["backend"])
        shown = _best_placed(sweep)[:MOST_BACKENDS]
        self._series: dict[tuple[str, str], Series] = {}
        for backend in shown:
            variants = {row["variant"]: row_label(row) for row in by_backend[backend]}
            best = Series(f"{backend} [best variant]", looks[backend], is_best_of_many=True)
            for index, variant in enumerate(sorted(variants, key=lambda name: (name != "default", name))):
                own = best if len(variants) > len(_DASHES) else Series(variants[variant], looks[backend], index)
                self._series[backend, variant] = own
        self.notes = []
        if len(shown) < len(by_backend):
            self.notes.append(f"Only the {len(shown)} best placed of {len(by_backend):,} backends are drawn.")
        if any(series.is_best_of_many for series in self._series.values()):
            self.notes.append("The best variant is a backend's fastest right one, chosen anew in each case.")

    def pick(self, rows: Iterable[Row], cost: Callable[[Row], float] = time_of) -> dict[Series, Row]:
        """One row for each series, from the rows of one case."""
        chosen: dict[Series, Row] = {}
        for row in sorted(rows, key=cost):
            if series := self._series.get((row["backend"], row["variant"])):
                chosen.setdefault(series, row)
        return chosen

    def in_order(self, present: Iterable[Series]) -> list[Series]:
        wanted = set(present)
        return [series for series in dict.fromkeys(self._series.values()) if series in wanted]


def _best_placed(sweep: Sweep) -> list[str]:
    """Backends by their usual distance from the fastest, so that a legend reads in the order of its lines."""
    ratios = collections.defaultdict(list)
    for contest in sweep.contests:
        for row in contest.finalists:
            ratios[row["backend"]].append(time_of(row) / time_of(contest.timed[0]))
    return sorted(ratios, key=lambda backend: (statistics.geometric_mean(ratios[backend]), backend))
