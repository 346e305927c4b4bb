"""Cases that cross the suite's dimensions, since many faults need two or three things at once.

They hold every pair of edge values, and every triple of the sharpest ones: those that switch a kernel to another code
path, or take its arithmetic to a limit.
"""

import contextlib
import functools
import itertools
import random
from collections.abc import Iterable, Iterator

from attnbench.errors import InputError
from attnbench.operators.grid import checked_case
from attnbench.problem.case import Case, operator_of
from attnbench.problem.conformance import Point, each
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import LENGTHS

Choice = tuple[int, int]  # a dimension, and one of its values
Combination = frozenset[Choice]

_TRIES = 40  # to draw a case that can be
_BACKWARD = {"phase": "fwdbwd"}


class Crossing:
    """For one backend and one operator. Values that the backend refuses are left out, as they would hide the others."""

    def __init__(self, passed: list[Case], overrides: Grid) -> None:
        self._operator = passed[0].operator
        self._rules = rules = operator_of(passed[0]).conformance()
        known = [rules.traits(case) for case in passed]
        fixed = {*overrides, *(("ragged", *LENGTHS) if "requests" in overrides else ())}
        fixed |= {"ragged"} if overrides.keys() & LENGTHS else set()
        self._overridden = fixed
        self._given = {name: values[0] for name, values in overrides.items()}  # a value that excludes one is not tried
        self._dimensions = [each(name, *values) for name, values in overrides.items()]
        for values in rules.dimensions():
            possible = [one for one in values if "rows" not in one or _may_be_large(one, fixed)]
            free = [{name: value for name, value in one.items() if name not in fixed} for one in possible]
            taken = [
                one for n, one in enumerate(free) if one not in free[:n] and any(rules.has(case, one) for case in known)
            ]
            self._dimensions.append(taken or [{}])
        values_of = {(n, m): one for n, values in enumerate(self._dimensions) for m, one in enumerate(values)}
        ours = [choice for choice in values_of if choice[0] >= len(overrides)]  # the user's cannot be avoided
        self._hidden_by = {
            choice: {other for other in ours if rules.hides(values_of[other], values_of[choice])}
            for choice in values_of
        }
        self._large = {choice for choice in ours if "rows" in values_of[choice]}
        self._sharp = {
            choice for choice in ours if any(one.items() <= values_of[choice].items() for one in rules.sharp)
        }
        self._backward = frozenset(choice for choice in ours if values_of[choice] == _BACKWARD)
        self._is_possible = functools.cache(
            lambda chosen: len(dict(chosen)) == len(chosen) and bool(self._case(chosen))
        )

        # Two values that hide all others would take a whole case for their one pair.
        hiding_all = {choice for choice in ours if rules.hides_all(values_of[choice])}
        pairs = (pair for pair in map(frozenset, itertools.combinations(values_of, 2)) if not pair <= hiding_all)
        triples = map(frozenset, itertools.combinations(self._sharp, 3))
        self._uncovered = set(filter(self._is_possible, pairs))
        # A case with a backward pass checks the forward pass too, so a triple gets one wherever it can have one.
        self._uncovered |= {
            triple | self._backward if self._is_possible(triple | self._backward) else triple
            for triple in filter(self._is_possible, triples)
        }
        self._shown_by: dict[Case, set[Combination]] = {}

    def covering(self, draw: random.Random, most: int) -> list[Case]:
        """Few cases that hold every combination that has not run. Each starts from one, and adds values greedily."""
        cases: list[Case] = []
        left = set(self._uncovered)
        for first in sorted(left, key=lambda one: (-len(one), sorted(one))):
            if first in left and len(cases) < most:
                chosen = self._completed(first, left, draw)
                case = self._case(chosen)
                assert case
                self._shown_by[case] = self._shown(chosen) | {first}
                left -= self._shown_by[case]
                cases.append(case)
        return cases

    def _completed(self, first: Combination, left: set[Combination], draw: random.Random) -> Combination:
        chosen = first
        free = [n for n in range(len(self._dimensions)) if n not in dict(first)]
        free.sort(key=lambda n: -len(self._dimensions[n]))
        for n in free * 2:  # the second time, each value is chosen in view of all the others
            others = frozenset(choice for choice in chosen if choice[0] != n)
            own = [others | {(n, m)} for m in range(len(self._dimensions[n]))]
            if not chosen & self._large:  # or else a tie goes to the plainest value, which is the cheapest
                draw.shuffle(own)
            shown = {more: self._shown(more) & left for more in own}
            own.sort(key=lambda more: (first not in shown[more], -len(shown[more])))
            chosen = next(filter(self._is_possible, own), chosen)
        return chosen

    def _shown(self, chosen: Combination) -> set[Combination]:
        """The pairs and sharp triples that no further value hides."""
        triples = [frozenset(triple) for triple in itertools.combinations(chosen & self._sharp, 3)]
        found = {*map(frozenset, itertools.combinations(chosen, 2)), *triples}
        if self._backward <= chosen:
            found.update(triple | self._backward for triple in triples)
        for choice in chosen:
            if hiding := self._hidden_by[choice] & chosen:
                found = {one for one in found if choice not in one or hiding <= one}
        return found

    def has_run(self, case: Case) -> None:
        self._uncovered -= self._shown_by[case]

    def drawn(self, draw: random.Random) -> Iterator[Case]:
        """At random, with sizes of their own. It ends only if the options allow no case."""
        while case := next(filter(None, (self._draw(draw) for _ in range(_TRIES))), None):
            yield case

    def _draw(self, draw: random.Random) -> Case | None:
        # Half the time a dimension stays plain, or nearly every case would be refused for something.
        chosen = [(n, draw.choice([0, draw.randrange(len(values))])) for n, values in enumerate(self._dimensions)]
        if draw.random() < 0.3:
            return self._case([(n, draw.randrange(len(values))) for n, values in enumerate(self._dimensions)])
        sizes = self._rules.drawn_sizes(draw)
        return self._case(chosen, {name: value for name, value in sizes.items() if name not in self._overridden})

    def _case(self, chosen: Iterable[Choice], more: Point | None = None) -> Case | None:
        """None if those values cannot go together."""
        values: Point = {"operator": self._operator, "dtype": "float32", "seq": 128} | self._given
        for n, m in chosen:
            values |= self._dimensions[n][m]
        values |= more or {}
        rows = values.pop("rows", None)
        if rows and not more and "batch" not in self._overridden:
            values["batch"] = -(-rows // values.get("heads", 8))
        if values.pop("ragged", False):
            count = values["batch"] if rows and rows > 1 else ""
            values["requests"] = f"{count}{self._rules.requests(values)}"
        with contextlib.suppress(InputError):
            return checked_case({name: value for name, value in values.items() if value is not None})
        return None


def _may_be_large(size: Point, fixed: set[str]) -> bool:
    """Only if the options leave its lengths free, and the batch too where that is the large axis."""
    return not fixed & {*size, *(["batch"] if size["rows"] > 1 else [])}
