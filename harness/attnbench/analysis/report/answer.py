"""Who is fastest in each kind of case, by how much, and where that changes."""

import collections
import operator
from dataclasses import dataclass

from attnbench.analysis.report.contests import Contest
from attnbench.analysis.report.sweeps import Kind, Sweep
from attnbench.results.columns import Row
from attnbench.results.standing import measured, time_of
from attnbench.results.wording import figure, row_label, warning_names

_CLEARLY_FASTER_LOOP = 1.1  # queued_ms has no interval, and the host's clock is noisy


@dataclass(frozen=True)
class Stretch:
    """Neighbouring cases of one kind, in all of which the same backends win or share the win."""

    kind: str
    span: str
    is_change: bool
    winners: list[Row]  # of the first case; empty if no backend was right
    time: str
    lead: str
    rivals: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Answer:
    sweep: Sweep
    leaders: list[str]  # those with the most wins
    wins: int
    has_ties: bool
    others: list[tuple[str, int]]  # who else wins, and how often
    warnings: list[str]  # on the leaders' winning rows
    stretches: list[Stretch]

    @property
    def changes(self) -> int:
        return sum(stretch.is_change for stretch in self.stretches)

    @property
    def is_unopposed(self) -> bool:
        return all(len(contest.timed) < 2 for contest in self.sweep.contests)


def answer_for(sweep: Sweep) -> Answer:
    has_rivals = len({row["backend"] for row in sweep.timed}) > 1
    name_of = operator.itemgetter("backend") if has_rivals else row_label
    winners = [set(map(name_of, contest.winners)) for contest in sweep.contests]
    wins = collections.Counter(name for names in winners for name in names)
    most = max(wins.values())
    leaders = {name for name, count in wins.items() if count == most}
    return Answer(
        sweep=sweep,
        leaders=sorted(leaders),
        wins=most,
        others=[(name, count) for name, count in wins.most_common() if name not in leaders],
        has_ties=any(len(names) > 1 and names & leaders for names in winners),
        warnings=warning_names([row for it in sweep.contests for row in it.winners if name_of(row) in leaders]),
        stretches=[stretch for kind in sweep.kinds() for stretch in _stretches(sweep, kind)],
    )


def _names(contest: Contest) -> set[str]:
    return set(map(row_label, contest.winners))


def _stretches(sweep: Sweep, kind: Kind) -> list[Stretch]:
    """A tie that comes and goes is no change of winner, while one backend stays in it."""
    runs: list[tuple[set[str], list[Contest]]] = []
    for contest in kind.contests:
        names = _names(contest)
        if runs and (runs[-1][0] & names or runs[-1][0] == names):
            runs[-1][0].intersection_update(names)
            runs[-1][1].append(contest)
        else:
            runs.append((names, [contest]))
    return [_stretch(sweep, kind, names, contests, index > 0) for index, (names, contests) in enumerate(runs)]


def _stretch(sweep: Sweep, kind: Kind, names: set[str], contests: list[Contest], is_change: bool) -> Stretch:
    won = [[row for row in contest.winners if row_label(row) in names] for contest in contests]
    others = [[row for row in contest.finalists if row_label(row) not in names] for contest in contests]
    leads = [
        1.0 if rest[0] in contest.winners else time_of(rest[0]) / time_of(own[0])
        for contest, own, rest in zip(contests, won, others, strict=True)
        if rest
    ]
    lead = _between(*("tie" if ratio == 1 else f"{ratio:.2f}×" for ratio in (min(leads), max(leads)))) if leads else ""
    in_a_loop = collections.Counter(name for contest in contests if (name := _faster_in_a_loop(contest)))
    ends = zip(sweep.axis, sweep.position(contests[0]), sweep.position(contests[-1]), strict=True)
    return Stretch(
        kind=kind.title,
        span=", ".join(f"{name} {_between(str(first), str(last))}" for name, first, last in ends),
        is_change=is_change,
        winners=sorted(won[0], key=row_label),
        time=_between(figure(time_of(won[0][0])), figure(time_of(won[-1][0]))) if names else "",
        lead=lead,
        rivals=list(dict.fromkeys(row_label(rest[0]) for rest in others if rest)),
        warnings=[
            *warning_names([row for own in won for row in own]),
            *["wrong in another case"] * bool(names & sweep.once_wrong),
            *(f"{name} is faster in a loop{_share(count, len(contests))}" for name, count in in_a_loop.items()),
        ],
    )


def _faster_in_a_loop(contest: Contest) -> str | None:
    """Who beats all the winners once launch cost is counted."""
    queued = {row_label(row): time for row in contest.timed if (time := measured(row, "queued_ms"))}
    if not (theirs := [queued[name] for name in _names(contest) if name in queued]):
        return None
    best = min(queued, key=queued.__getitem__)
    return best if queued[best] * _CLEARLY_FASTER_LOOP < min(theirs) else None


def _share(count: int, total: int) -> str:
    return f" in {count} of {total} cases" if count < total else ""


def _between(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
