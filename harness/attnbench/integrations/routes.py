"""Which backends `apply` may use for which cases."""

import collections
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
        self._savings: dict[tuple[int, ...], float] = collections.defaultdict(float)
        for route in routes:
            case, most_ms = route.case, max((saved_ms for _, saved_ms in route.winners), default=0)
            keys = _keys((case.batch, case.heads, case.seq, case.head_dim), case.kv_seq)
            for key in keys if route.is_range else keys[:1]:
                self._savings[key] = max(self._savings[key], most_ms)

    def most_saved_ms(self, q_shape: tuple[int, ...], kv_seq: int) -> float:
        """A quick bound, which spares most other calls the reading of their masks."""
        exact, of_a_range = _keys(q_shape, kv_seq)
        return max(self._savings.get(exact, 0), self._savings.get(of_a_range, 0))

    def find(self, device_kind: str, case: Case) -> Route | None:
        """A case that was measured in the default layout serves the usual layouts of a model too."""
        is_usual = case.memory_layout in ("bshd", "bhsd", "fused")
        for one in (case, changed(case, memory_layout="contiguous")) if is_usual else (case,):
            if route := self._exact.get((device_kind, one.id)):
                return route
        size, family = size_of(properties(case)), self._ranges.get((device_kind, family_of(properties(case))), [])
        by_size = {size_of(properties(route.case)): route for route in family}
        if size > _MOST_EXTRAPOLATION * max(by_size, default=0):
            return None
        return by_size[min(by_size, key=lambda measured: abs(math.log(measured / size)))]


def _keys(q_shape: tuple[int, ...], kv_seq: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns two lookup keys: one for these exact sizes, and one for all lengths of their family."""
    _, heads, seq, head_dim = q_shape
    return (*q_shape, kv_seq), (heads, head_dim, seq == 1, seq == kv_seq)
