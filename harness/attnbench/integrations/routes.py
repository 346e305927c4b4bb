"""Which backends `apply` may use for which cases."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from attnbench.grouping import grouped
from attnbench.operators.families import family_of, size_of
from attnbench.problem.case import Case, changed, properties

_MOST_EXTRAPOLATION = 2  # times the largest size that was measured


class RouteBackend(NamedTuple):
    label: str
    selector: str  # its name, or its file
    options: str | None  # as JSON


@dataclass(frozen=True)
class Route:
    device_kind: str
    case: Case
    winners: tuple[tuple[RouteBackend, float], ...]  # each with the ms that it saves in a call, the best first
    has_baseline: bool
    is_range: bool  # whether the case stands for many lengths


class RouteTable:
    def __init__(self, routes: list[Route]) -> None:
        self._exact = {(route.device_kind, route.case.id): route for route in reversed(routes)}
        families = grouped(routes, lambda route: (route.device_kind, family_of(properties(route.case))))
        self._ranges = {key: own for key, own in families.items() if any(route.is_range for route in own)}
        winning = [route for route in routes if route.winners]
        self._shapes = {(it.case.batch, it.case.heads, it.case.seq, it.case.head_dim) for it in winning}
        self._heads_of_ranges = {(it.case.heads, it.case.head_dim) for it in winning if it.is_range}

    def may_have(self, q_shape: tuple[int, ...]) -> bool:
        """A quick test, which spares most other calls the reading of their masks."""
        return q_shape in self._shapes or q_shape[1::2] in self._heads_of_ranges

    def find(self, device_kind: str, case: Case) -> Route | None:
        """A case that was measured in the default layout serves the two usual layouts of a model too."""
        is_usual = case.memory_layout in ("bshd", "bhsd")
        for one in (case, changed(case, memory_layout="contiguous")) if is_usual else (case,):
            if route := self._exact.get((device_kind, one.id)):
                return route
        size, family = size_of(properties(case)), self._ranges.get((device_kind, family_of(properties(case))), [])
        by_size = {size_of(properties(route.case)): route for route in family}
        if size > _MOST_EXTRAPOLATION * max(by_size, default=0):
            return None
        return by_size[min(by_size, key=lambda measured: abs(math.log(measured / size)))]
