"""How a set of cases varies: which columns move, which move together, and which one is swept."""

from collections.abc import Iterable
from typing import Any

from attnbench.grouping import grouped
from attnbench.problem.properties import DEFAULTS, default_scale
from attnbench.results.columns import Row

Shape = dict[str, Any]  # a case's properties; one at its default is None
Dimension = tuple[str, ...]  # columns that move together

CASE_COLUMNS = (
    "batch", "heads", "kv_heads", "seq", "kv_seq", "head_dim", "value_dim", "dtype", "precision", "mask", "scale",
    "softcap", "alibi", "lse", "stop_gradient", "memory_layout", "logit_gain", "phase",
)  # fmt: skip
_FOLLOWS = {"kv_heads": "heads", "kv_seq": "seq", "value_dim": "head_dim"}
_SWEEPABLE = ("seq", "kv_seq", "batch", "head_dim", "value_dim", "heads", "kv_heads", "logit_gain", "softcap", "scale")
_LENGTHS = ("seq", "kv_seq")
_SELF_EXPLAINING = ("dtype", "phase", "precision")
_LEAST_MEAN_POINTS = 1.5  # with fewer on a line, the cases are a list and no sweep


def shapes_of(cases: list[Row]) -> list[Shape]:
    repeated = {name for name, leader in _FOLLOWS.items() if all(case[name] == case[leader] for case in cases)}
    shapes = []
    for case in cases:
        usual = DEFAULTS | {"scale": case["head_dim"] and default_scale(case["head_dim"])}
        shape = {
            name: None if name in repeated or case[name] == usual.get(name) else case[name] for name in CASE_COLUMNS
        }
        shapes.append(shape | {"case_id": case["case_id"]})
    # Two versions of a custom mask have one spelling. Only then is the id needed to tell cases apart.
    for alike in grouped(shapes, lambda shape: values_of(shape, CASE_COLUMNS)).values():
        if len(alike) == 1:
            alike[0]["case_id"] = None
    return shapes


def values_of(shape: Shape, columns: Iterable[str]) -> tuple[Any, ...]:
    return tuple(shape[name] for name in columns)


def varying(shapes: list[Shape]) -> list[str]:
    return [name for name in shapes[0] if _count(shapes, [name]) > 1]


def swept_dimension(shapes: list[Shape]) -> Dimension:
    """The one that leaves the fewest lines, its leading column first. Empty if nothing is swept."""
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


def describe(shape: Shape, columns: Iterable[str]) -> str:
    return ", ".join(_phrase(name, shape[name]) for name in columns if shape[name] is not None)


def case_text(row: Row) -> str:
    return describe(shapes_of([row])[0], CASE_COLUMNS)


def in_order(values: tuple[Any, ...]) -> list[tuple[bool, bool, Any]]:
    """A sort key for the values of some columns: defaults first, and the forward pass before the backward."""
    return [(value is not None, value not in ("none", "fwd"), value) for value in values]


def _phrase(name: str, value: Any) -> str:
    if value is True:
        return name
    return str(value) if name in _SELF_EXPLAINING else f"{name} {f'{value:g}' if isinstance(value, float) else value}"


def _count(shapes: list[Shape], columns: list[str]) -> int:
    return len({values_of(shape, columns) for shape in shapes})
