"""Who is fastest in each kind of case, by how much, and where that changes."""

import collections
from dataclasses import dataclass

from attnbench.analysis.answer.contests import Contest
from attnbench.analysis.answer.dimensions import step_text
from attnbench.analysis.answer.headline import best_of_frameworks, headline_of
from attnbench.analysis.answer.quantised import on_quantising_q
from attnbench.analysis.answer.sweeps import Kind, Sweep
from attnbench.results.columns import Row
from attnbench.results.standing import measured, time_of
from attnbench.results.wording import few, figure, row_label, warning_names

CLEARLY_FASTER_LOOP = 1.1  # queued_ms has no interval, and the host's clock is noisy


@dataclass(frozen=True)
class Stretch:
    """Neighbouring cases of one kind, in all of which the same backends win or share the win."""

    kind: str
    span: str  # along the swept axis
    is_change: bool
    teams: list[list[str]]  # more than one if they tie, and none if no backend gave an exact result
    time: str
    lead: str
    rivals: list[str]
    warnings: list[str]

    @property
    def winners(self) -> str:
        names = [" = ".join(team) for team in self.teams]
        return f"{few(names)} (tie)" if len(names) > 1 else few(names) or "no exact result"


@dataclass(frozen=True)
class SweepAnswer:
    sweep: Sweep
    headline: str
    frameworks: list[str]  # a sentence for each, where the sweep compares several
    stretches: list[Stretch]

    @property
    def sentences(self) -> list[str]:
        """Returns the sentences that follow the table of winners."""
        return self.frameworks + on_quantising_q(self.sweep.contests)


def answer_for(sweep: Sweep, is_filtered: bool) -> SweepAnswer:
    stretches = [stretch for kind in sweep.kinds() for stretch in _stretches(sweep, kind)]
    return SweepAnswer(sweep, headline_of(sweep.contests, is_filtered), best_of_frameworks(sweep.contests), stretches)


def _labels(rows: list[Row]) -> set[str]:
    return set(map(row_label, rows))


def _stretches(sweep: Sweep, kind: Kind) -> list[Stretch]:
    """Groups neighbouring cases by winner.

    Ties may come and go within a group, as long as one backend stays among the winners.
    """
    runs: list[tuple[set[str], list[Contest]]] = []
    for contest in kind.contests:
        names = _labels(contest.winners)
        if runs and (runs[-1][0] & names or runs[-1][0] == names):
            runs[-1][0].intersection_update(names)
            runs[-1][1].append(contest)
        else:
            runs.append((names, [contest]))
    return [_stretch(sweep, kind, names, contests, index > 0) for index, (names, contests) in enumerate(runs)]


def _stretch(sweep: Sweep, kind: Kind, names: set[str], contests: list[Contest], is_change: bool) -> Stretch:
    won = [[row for row in contest.winners if row_label(row) in names] for contest in contests]
    # A backend that shares the win in only some of these cases is the runner-up, and ties in those.
    rivals = [next((row for team in it.teams for row in team if row_label(row) not in names), None) for it in contests]
    leads = [
        1.0 if row_label(rival) in _labels(contest.winners) else time_of(rival) / time_of(contest.timed[0])
        for contest, rival in zip(contests, rivals, strict=True)
        if rival
    ]
    in_a_loop = collections.Counter(name for contest in contests if (name := _faster_in_a_loop(contest)))
    return Stretch(
        kind=kind.title,
        span=_course([step_text(sweep.position(it)[0]) for it in (contests[0], contests[-1]) if sweep.axis]),
        is_change=is_change,
        teams=sorted(filter(None, (sorted(names & _labels(team)) for team in contests[0].winning_teams))),
        time=_course([figure(time_of(own[0])) for own in (won[0], won[-1]) if own]),
        lead=_course(["tie" if lead == 1 else f"{lead:.2f}×" for lead in _turning_points(leads)]),
        rivals=list(dict.fromkeys(row_label(rival) for rival in rivals if rival)),
        warnings=[
            *warning_names([row for own in won for row in own]),
            *(f"{name} is faster in a loop{_share(count, len(contests))}" for name, count in in_a_loop.items()),
        ],
    )


def _turning_points(values: list[float]) -> list[float]:
    """Both ends and both extremes, in their order along the axis."""
    if not values:
        return []
    return [values[at] for at in sorted({0, values.index(min(values)), values.index(max(values)), len(values) - 1})]


def _faster_in_a_loop(contest: Contest) -> str | None:
    """Who beats all the winners once launch cost is counted. On the host's clock, `time_ms` counts it already."""
    if contest.setup.timer == "host":
        return None
    queued = {row_label(row): time for row in contest.timed if (time := measured(row, "queued_ms"))}
    if not (theirs := [queued[name] for name in _labels(contest.winners) if name in queued]):
        return None
    best = min(queued, key=queued.__getitem__)
    return best if queued[best] * CLEARLY_FASTER_LOOP < min(theirs) else None


def _share(count: int, total: int) -> str:
    return f" in {count} of {total} cases" if count < total else ""


def _course(steps: list[str]) -> str:
    return " to ".join(step for index, step in enumerate(steps) if not index or step != steps[index - 1])
