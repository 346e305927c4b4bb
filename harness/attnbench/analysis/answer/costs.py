"""The cost of a program's calls of a case with each backend: their time, plus compiling for new lengths."""

from dataclasses import dataclass

from attnbench.analysis.answer.contests import Contest
from attnbench.analysis.answer.winners import CLEARLY_FASTER_LOOP
from attnbench.analysis.ranking import is_clearly_slower
from attnbench.grouping import grouped
from attnbench.integrations.known_backends import ONLY_BASELINES, called_shares
from attnbench.operators.families import family_of
from attnbench.results.columns import Row
from attnbench.results.standing import measured, time_of
from attnbench.results.wording import row_label
from attnbench.runtime.status import Status

_FEW_LENGTHS = 4  # A program with at most this many lengths compiles only at start-up, which is not counted.
_LEAST_COMPILE_MS = 50  # a shorter set-up is only allocation and noise, not compilation
_CLEAR_GAIN = 0.03


@dataclass(frozen=True, eq=False)
class BackendCost:
    row: Row
    compile_ms: float  # for each new length. It is 0 unless the lengths keep changing.

    @property
    def label(self) -> str:
        return row_label(self.row)

    @property
    def is_host_bound(self) -> bool:
        """Whether the host takes longer to issue a call than the GPU takes to run it."""
        queued = measured(self.row, "queued_ms") or 0
        return self.row["timer"] != "host" and queued > CLEARLY_FASTER_LOOP * time_of(self.row)

    @property
    def call_ms(self) -> float:
        return (self.is_host_bound and self.row["queued_ms"]) or time_of(self.row)

    @property
    def compiling_ms(self) -> float:
        return self.compile_ms * (self.row["distinct_shapes"] or 1)

    @property
    def total_ms(self) -> float:
        return self.call_ms * calls_of(self.row) + self.compiling_ms

    def clearly_beats(self, other: "BackendCost") -> bool:
        is_by_kernel_time = not (other.is_host_bound or other.compile_ms)
        is_beyond_noise = not is_by_kernel_time or is_clearly_slower(other.row, self.row)
        return is_beyond_noise and self.total_ms < (1 - _CLEAR_GAIN) * other.total_ms


@dataclass(frozen=True, eq=False)
class CaseCosts:
    contest: Contest
    all: list[BackendCost]
    ranked: list[BackendCost]  # cheapest first, and without the backends that are wrong elsewhere
    called: dict[BackendCost, float]  # the program's backends with their shares of its calls, if all were timed

    @property
    def row(self) -> Row:
        return self.contest.case

    @property
    def program_backend(self) -> str:
        return self.row["program_backend"] or ""

    @property
    def current(self) -> BackendCost | None:
        """The backend that the program uses for all these calls."""
        return next(iter(self.called)) if len(self.called) == 1 else None

    @property
    def best(self) -> BackendCost | None:
        """The program keeps its backend, unless another clearly beats it."""
        if self.current in self.ranked and self.current and not self.ranked[0].clearly_beats(self.current):
            return self.current
        return next(iter(self.ranked), None)

    @property
    def now_ms(self) -> float | None:
        """The time of all calls in the program. Where it was not timed there, its backend's time stands in."""
        if self.called:
            return sum(share * self.projected_ms(cost) for cost, share in self.called.items())
        own = measured(self.row, "program_ms")
        return None if own is None else own * calls_of(self.row)

    def projected_ms(self, cost: BackendCost) -> float:
        """Scales the program's own time by the ratio of this backend to those that it called."""
        if (own := measured(self.row, "program_ms")) is None or not self.called:
            return cost.total_ms
        called_ms = sum(share * one.call_ms for one, share in self.called.items())
        return own * calls_of(self.row) * cost.call_ms / called_ms + cost.compiling_ms

    def cost_of(self, label: str) -> BackendCost | None:
        return next((cost for cost in self.ranked if cost.label == label), None)


def calls_of(row: Row) -> int:
    return row["calls"] or 1


def costs_of(contests: list[Contest]) -> list[CaseCosts]:
    """A backend that is wrong on any of these cases is ranked in none."""
    wrong = {row_label(row) for contest in contests for row in contest.failed if row["status"] == Status.WRONG}
    found = []
    for family in grouped(contests, lambda contest: family_of(contest.case)).values():
        compile_ms = _compile_times(family)
        for contest in family:
            shares = called_shares(contest.case["program_backend"])
            timed = (row for row in contest.timed if row_label(row) not in ONLY_BASELINES or row_label(row) in shares)
            costs = [BackendCost(row, compile_ms.get(row_label(row), 0)) for row in timed]
            ranked = sorted((cost for cost in costs if cost.label not in wrong), key=lambda cost: cost.total_ms)
            called = {cost: shares[cost.label] for cost in costs if cost.label in shares}
            found.append(CaseCosts(contest, costs, ranked, called if len(called) == len(shares) else {}))
    return found


def program_time_ms(cases: list[CaseCosts], column: str = "program_s") -> float:
    return 1000 * max(measured(case.row, column) or 0 for case in cases)


def best_single(cases: list[CaseCosts]) -> list[tuple[str, float]]:
    """The backends that serve every case that any backend serves, each with its total, cheapest first."""
    served = [case for case in cases if case.ranked]
    unserved_ms = sum(case.now_ms or 0 for case in cases if not case.ranked)
    totals = {}
    for label in (cost.label for case in served[:1] for cost in case.ranked):
        times = [case.projected_ms(cost) for case in served if (cost := case.cost_of(label))]
        if len(times) == len(served):
            totals[label] = sum(times) + unserved_ms
    # Where nothing clearly beats the program's own backend, noise must not put another ahead of it.
    kept = {case.best.label if case.best and case.best is case.current else None for case in served}
    return sorted(totals.items(), key=lambda item: (kept != {item[0]}, item[1]))


def _compile_times(family: list[Contest]) -> dict[str, float]:
    """A backend that compiles once sets up quickly at its other lengths, so its shortest set-up is what recurs."""
    if sum(contest.case["distinct_shapes"] or 0 for contest in family) <= _FEW_LENGTHS:
        return {}
    times = {}
    for label, rows in grouped((row for contest in family for row in contest.timed), row_label).items():
        shortest = min(1000 * (measured(row, "setup_s") or 0) - 2 * time_of(row) for row in rows)
        if shortest > _LEAST_COMPILE_MS:
            times[label] = shortest
    return times
