"""Steps in a sweep at which a backend fails, or its time grows much faster than its work."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from attnbench.analysis.investigation.kernels import main_kernel, short
from attnbench.analysis.investigation.pairs import conditions, unit
from attnbench.analysis.investigation.revisions import differences
from attnbench.analysis.investigation.selection import spelling
from attnbench.grouping import grouped
from attnbench.operators.registry import PROPERTIES, operator_in
from attnbench.problem.properties import default_scale
from attnbench.results.columns import Row, cell
from attnbench.results.standing import interval_of, is_timed, time_of
from attnbench.results.wording import case_title, figure

_CLIFF = 0.75  # of the rate at the size before


def _usual_scale(row: Row) -> float | None:
    return None if row["scale"] == default_scale(row["head_dim"]) else row["scale"]


def _followers(row: Row, axis: str, relation: Callable[[Any, Any], Any] = operator.sub) -> dict[str, Any]:
    """The properties that take the axis's value by default, such as kv_seq, each as its relation to the axis."""
    names = (one.name for one in operator_in(row).properties if one.follows == axis)
    return {name: relation(cell(row, name), cell(row, axis)) for name in names}


# The axis of a sweep, and the properties that move with it, each replaced by what stays fixed.
_SWEEPS: list[tuple[str, Callable[[Row], dict[str, Any]]]] = [
    ("seq", lambda row: _followers(row, "seq")),
    ("seq", lambda row: _followers(row, "seq") | {"batch": row["batch"] * row["seq"]}),
    ("seq", lambda row: {}),
    *((name, lambda row: {}) for name, one in PROPERTIES.items() if one.follows == "seq"),
    ("batch", lambda row: {}),
    ("heads", lambda row: _followers(row, "heads", operator.truediv)),
    ("heads", lambda row: {}),
    ("head_dim", lambda row: _followers(row, "head_dim") | {"scale": _usual_scale(row)}),
]


def cliffs(rows: list[Row]) -> Iterator[str]:
    """Yields a sentence for each cliff in one backend's rows."""
    for axis, fixed in _SWEEPS:
        for sweep in _sweeps(rows, axis, fixed):
            for before, after in itertools.pairwise(sweep):
                if cell(before, axis) < cell(after, axis) and (fall := _fall(before, after)):
                    step = f"from {axis} {cell(before, axis)} to {cell(after, axis)}"
                    yield f"{spelling(after)}, {step}: {fall} ({case_title(after)})"


def _sweeps(rows: list[Row], axis: str, fixed: Callable[[Row], dict[str, Any]]) -> list[list[Row]]:
    def rest(row: Row) -> tuple[Any, ...]:
        values = {**row, **fixed(row)}
        return conditions(row), *(values[name] for name in PROPERTIES if name != axis)

    with_axis = (row for row in rows if cell(row, axis) is not None)
    return [sorted(sweep, key=lambda row: cell(row, axis)) for sweep in grouped(with_axis, rest).values()]


def _fall(before: Row, after: Row) -> str | None:
    if not is_timed(before) or differences([before, after]):
        return None
    if not is_timed(after):
        return f"ok, then {after['status']}"
    work_before, work_after = before["flops"], after["flops"]
    if before["timer"] != after["timer"] or not (work_before and work_after):
        return None
    if work_after / interval_of(after)[0] >= _CLIFF * work_before / interval_of(before)[1]:
        return None
    rates = [figure(work / time_of(row) / 1e9) for work, row in ((work_before, before), (work_after, after))]
    remarks = [f"{rates[0]} TFLOP/s falls to {rates[1]}"]
    if (kernel := main_kernel(after)) and kernel != main_kernel(before):
        remarks.append(f"the longest kernel becomes {short(kernel, 60)}")
    if after["throttling"] and not before["throttling"]:
        remarks.append("the GPU is throttled")
    if unit(before) != unit(after):
        remarks.append("it ran on another GPU or driver")
    return ", and ".join(remarks)
