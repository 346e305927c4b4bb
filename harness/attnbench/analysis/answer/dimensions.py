"""How a set of cases varies: which columns move, which move together, and which one is swept."""

from collections.abc import Iterable
from typing import Any

from attnbench.grouping import grouped
from attnbench.operators.registry import PROPERTIES
from attnbench.problem.properties import LENGTHS
from attnbench.results.columns import Row, cell
from attnbench.results.request_wording import requests_titles
from attnbench.results.wording import describe, notable

Shape = dict[str, Any]  # a case's properties; one at its default is None
Dimension = tuple[str, ...]  # columns that move together

_LENGTHS = ("seq", "kv_seq")
_NUMERIC = [name for name, described in PROPERTIES.items() if described.type in (int, float)]
_SWEEPABLE = list(dict.fromkeys([*_LENGTHS, "batch", "head_dim", *_NUMERIC]))  # the likeliest to lead an axis first
_LEAST_MEAN_POINTS = 1.5  # with fewer points on a line, the cases are shown as a list instead of a sweep


def shapes_of(cases: list[Row]) -> list[Shape]:
    titles = requests_titles(cell(case, "requests") for case in cases)
    shapes = [notable(it) | {"case_id": it["case_id"], "requests": titles.get(cell(it, "requests"))} for it in cases]
    for name, described in PROPERTIES.items():
        if described.follows and any(shape[name] is not None for shape in shapes):  # then it is told for all
            for shape, case in zip(shapes, cases, strict=True):
                shape[name] = None if cell(case, "requests") and name in LENGTHS else cell(case, name)
    # Two versions of a custom mask have one spelling. Only then is the id needed to tell cases apart.
    for alike in grouped(shapes, lambda shape: values_of(shape, PROPERTIES)).values():
        if len(alike) == 1:
            alike[0]["case_id"] = None
    return shapes


def values_of(shape: Shape, columns: Iterable[str]) -> tuple[Any, ...]:
    return tuple(shape[name] for name in columns)


def varying(shapes: list[Shape]) -> list[str]:
    return [name for name in shapes[0] if _count(shapes, [name]) > 1]


def swept_dimension(shapes: list[Shape]) -> Dimension:
    """Returns the columns of the swept dimension, which is the one that leaves the fewest lines.

    Its leading column comes first. The result is empty if nothing is swept.
    """
    moving = varying(shapes)
    numeric = [name for name in _SWEEPABLE if name in moving and all((shape[name] or 0) > 0 for shape in shapes)]
    lines: dict[Dimension, int] = {}
    for name in numeric:
        steps = _count(shapes, [name])
        if steps > 2 or name in _LENGTHS:
            coupled = [other for other in numeric if _count(shapes, [other]) == _count(shapes, [name, other]) == steps]
            lines[tuple(coupled)] = _count(shapes, [other for other in moving if other not in coupled])
    best = min(lines, key=lambda dimension: lines[dimension], default=())
    return best if best and len(shapes) >= _LEAST_MEAN_POINTS * lines[best] else ()


def title_of(shape: Shape, columns: Iterable[str]) -> str:
    return describe({name: shape[name] for name in columns})


def step_text(value: float) -> str:
    """Formats a number as on the command line, where 4k is 4096."""
    return f"{value // 1024:.0f}k" if value % 1024 == 0 else f"{value:.7g}"


def in_order(values: tuple[Any, ...]) -> list[tuple[bool, bool, Any]]:
    """A sort key for the values of some columns: defaults first, and the forward pass before the backward."""
    return [(value is not None, value not in ("none", "fwd"), value) for value in values]


def _count(shapes: list[Shape], columns: list[str]) -> int:
    return len({values_of(shape, columns) for shape in shapes})
