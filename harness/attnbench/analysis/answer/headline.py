"""The sentences that sum up a sweep: who is fastest overall, and who is fastest in each framework.

The page writes them again whenever its controls change, in `report/templates/headline.js`.
"""

import collections
import operator
from dataclasses import replace

from attnbench.analysis.answer.contests import Contest
from attnbench.grouping import grouped
from attnbench.results.standing import time_of
from attnbench.results.wording import count_of, few, row_label
from attnbench.runtime.status import Status

WIDEST_TIE = 1.1  # times that are further apart than this are tied only by their noise


def headline_of(contests: list[Contest], is_filtered: bool) -> str:
    """`is_filtered` says that the user chose among the rows, so other backends may have been measured too."""
    has_rivals = len({row["backend"] for contest in contests for row in contest.timed}) > 1
    name_of = operator.itemgetter("backend") if has_rivals else row_label
    # A case that a backend has to itself is no win. Where no two backends meet, variants may still race.
    races = [contest for contest in contests if len(set(map(name_of, contest.timed))) > 1]
    races = races or [contest for contest in contests if len(contest.timed) > 1]
    start = "Of the selected rows, " * is_filtered
    if not races:
        text = _without_a_race(contests, list(dict.fromkeys(name_of(row) for one in contests for row in one.winners)))
        return start + text if is_filtered else text[0].upper() + text[1:]

    wins: dict[str, list[Contest]] = collections.defaultdict(list)
    for contest in races:
        for row in contest.winners:
            wins[name_of(row)].append(contest)
    most = max(map(len, wins.values()))
    leaders = sorted(name for name, won in wins.items() if len(won) == most)
    won = {contest for name in leaders for contest in wins[name]}
    text = f"{' and '.join(leaders) if len(leaders) == 2 else few(leaders)} {'are' if leaders[1:] else 'is'} fastest"
    if any(len(contest.winning_teams) > 1 for contest in won):
        text += " or tied"
    if len(contests) > 1:
        text += f" in {most:,} of {count_of(len(contests), 'case')}" + " each" * (len(won) > most)
    if unopposed := sum(bool(contest.timed) for contest in contests) - len(races):
        text += f"; in {count_of(unopposed, 'case')} a backend has no rival"
    if unsure := sum(time_of(one.winners[-1]) > WIDEST_TIE * time_of(one.timed[0]) for one in contests if one.timed):
        text += f"; in {count_of(unsure, 'case')} the noise is too high to tell who leads"
    return start + text


def _without_a_race(contests: list[Contest], names: list[str]) -> str:
    """Returns the headline for a sweep in which no case has two exact results.

    It does not call a backend wrong just because that backend did not run.
    """
    if len(names) != 1:
        return "no case has two exact results to compare" if names else "no backend gave an exact result"
    text = f"only {names[0]} was measured"
    if any(contest.lossy for contest in contests):
        text += " with an exact result"
    if (count := sum(bool(contest.timed) for contest in contests)) < len(contests):
        text += f", in {count:,} of {count_of(len(contests), 'case')}"
    wrong = {row_label(row) for contest in contests for row in contest.failed if row["status"] == Status.WRONG}
    if others := sorted(wrong - set(names)):
        text += f"; {few(others)} gave a wrong result"
    return text


def best_of_frameworks(contests: list[Contest]) -> list[str]:
    """One sentence for each framework, about the cases in which it has an exact result beside another framework's."""
    winners: dict[str, list[str]] = collections.defaultdict(list)
    ratios: dict[str, list[float]] = collections.defaultdict(list)
    leaders: dict[str, list[set[str | None]]] = collections.defaultdict(list)
    for contest in contests:
        by_framework = grouped((row for row in contest.timed if row["framework"]), lambda row: row["framework"] or "")
        if len(by_framework) > 1:
            for framework, rows in by_framework.items():
                winners[framework] += {row["backend"] for row in replace(contest, timed=rows).winners}
                ratios[framework].append(time_of(rows[0]) / time_of(contest.timed[0]))
                leaders[framework].append({row["framework"] for row in contest.winners})
    return [_best_of(name, winners[name], ratios[name], leaders[name], len(contests)) for name in sorted(winners)]


def _best_of(
    framework: str, winners: list[str], ratios: list[float], leaders: list[set[str | None]], all_cases: int
) -> str:
    """For each case, `ratios` has its best time over the best of all, and `leaders` the winners' frameworks."""
    counts = sorted(collections.Counter(winners).items(), key=lambda item: (-item[1], item[0]))
    names = [name if count == len(ratios) else f"{name} ({count_of(count, 'case')})" for name, count in counts]
    span = " to ".join(dict.fromkeys(f"{ratio:.2f}×" for ratio in (min(ratios), max(ratios))))
    scope = f", in the {count_of(len(ratios), 'case')} that it shares with another framework"
    standing = f"takes {span} the fastest time"
    if all(framework in own for own in leaders):
        standing = "is the fastest framework" if max(map(len, leaders)) == 1 else "is fastest or tied"
    return f"Best of {framework}{scope * (len(ratios) < all_cases)}: {few(names, 3)}. {framework} {standing}."
