"""The contests that may share a figure: one operator in one scenario, under one set of conditions."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from attnbench.analysis.answer.contests import Contest, Setup
from attnbench.analysis.answer.dimensions import (
    in_order,
    shapes_of,
    step_text,
    swept_dimension,
    title_of,
    values_of,
    varying,
)
from attnbench.analysis.investigation.revisions import mixtures
from attnbench.grouping import grouped
from attnbench.operators.registry import operator_in
from attnbench.problem.properties import OPERATOR
from attnbench.results.columns import cell

_MOST_STEPS = 4


@dataclass(frozen=True)
class Kind:
    """Cases that differ only along the swept axis, in its order."""

    title: str
    contests: list[Contest]


class Sweep:
    def __init__(self, scenario: str, setup: Setup, contests: list[Contest]) -> None:
        self.scenario, self.setup, self.contests = scenario, setup, contests
        self.operator = operator_in(contests[0].case).name
        self.timed = [row for contest in contests for row in contest.timed]
        self.lossy = [row for contest in contests for row in contest.lossy]
        self.mixtures = mixtures(row for contest in contests for row in (*contest.timed, *contest.failed))
        shapes = shapes_of([contest.case for contest in contests])
        self.shapes = dict(zip(contests, shapes, strict=True))
        self.moving = varying(shapes)
        self.axis = swept_dimension(shapes)
        self.fixed = title_of(shapes[0], [name for name in shapes[0] if name not in (*self.moving, OPERATOR.name)])

    @property
    def about(self) -> str:
        return "; ".join(filter(None, [self.title, self.fixed, self.along_the_axis]))

    @property
    def along_the_axis(self) -> str:
        """Names the columns that move with the axis, since a change of winner may be due to any of them."""
        if len(self.axis) < 2:
            return ""
        steps = sorted(set(map(self.position, self.contests)))
        told, joint = (steps, " / ") if len(steps) <= _MOST_STEPS else ([steps[0], steps[-1]], " to ")
        courses = {name: joint.join(step_text(step[n]) for step in told) for n, name in enumerate(self.axis)}
        return f"at {title_of(courses, self.axis[:1])}: {title_of(courses, self.axis[1:])}"

    @property
    def title(self) -> str:
        subject = ", ".join(filter(None, [self.scenario, self.operator != OPERATOR.default and self.operator]))
        return f"{subject}: {self.setup}" if subject else str(self.setup)

    def kinds(self, across: Collection[str] = ()) -> list[Kind]:
        """Columns in `across` do not set kinds apart either."""
        columns = [name for name in self.moving if name not in self.axis and name not in across]
        ordered = sorted(self.contests, key=lambda contest: in_order(values_of(self.shapes[contest], self.axis)))
        groups = grouped(ordered, lambda contest: values_of(self.shapes[contest], columns))
        return [
            Kind(self._difference(groups[values][0], columns), groups[values])
            for values in sorted(groups, key=in_order)
        ]

    def position(self, contest: Contest) -> tuple[Any, ...]:
        return values_of(self.shapes[contest], self.axis)

    def case_title(self, contest: Contest) -> str:
        return self._difference(contest, self.moving)

    def _difference(self, contest: Contest, columns: Collection[str]) -> str:
        """A title leaves out defaults, unless the case has nothing else."""
        defaults = (f"{'default' if cell(contest.case, name) else 'no'} {name}" for name in columns)
        return title_of(self.shapes[contest], columns) or ", ".join(defaults)


def sweeps_of(contests: list[Contest]) -> list[Sweep]:
    """Groups contests into sweeps, and returns the sweeps that have a timed row."""
    sweeps = []
    for (scenario, *_), own in grouped(
        contests, lambda it: (it.case["scenario"], operator_in(it.case), it.setup._replace(timer=None))
    ).items():
        untimed = [contest for contest in own if not (contest.timed or contest.lossy)]
        by_timer = grouped((contest for contest in own if contest.timed or contest.lossy), lambda it: it.setup)
        sweeps += [Sweep(scenario or "", setup, timed + untimed) for setup, timed in by_timer.items()]
    return sweeps
