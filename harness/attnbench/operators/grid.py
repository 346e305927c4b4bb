"""Lists of values for the properties, and the cases that they make."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from attnbench.errors import InputError, located, unknown
from attnbench.operators.registry import DEFAULTS, PROPERTIES, build_case
from attnbench.problem.case import Case, operator_of
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import LENGTHS
from attnbench.problem.storage import slots

MOST_CASES = 10_000
MOST_ELEMENTS = 2**34


def parse_axis(name: str, values: Iterable[Any]) -> list[Any]:
    if name not in PROPERTIES:
        raise unknown("key", name, PROPERTIES)
    parsed = list(dict.fromkeys(map(PROPERTIES[name].parse, values)))
    if not parsed:
        raise InputError("the list is empty. Give a value, or remove the key.")
    return parsed


def parse_options(options: dict[str, list[str] | None]) -> Grid:
    """Comma lists from the command line. An option given twice adds to its list."""
    grid = {}
    for name, texts in options.items():
        if texts:
            with located(flag(name)):
                grid[name] = parse_axis(name, ",".join(texts).split(","))
    return grid


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def overridden(grid: Grid, overrides: Grid) -> Grid:
    """Requests take the place of the grid's lengths."""
    gives_requests = any(overrides.get("requests", ()))
    return {name: values for name, values in grid.items() if not (gives_requests and name in LENGTHS)} | overrides


def expand(grids: list[Grid], default_dtype: str) -> list[Case]:
    """The distinct cases in each grid's product."""
    if (count := sum(math.prod(map(len, grid.values())) for grid in grids)) > MOST_CASES:
        raise InputError(f"that makes {count:,} cases, and the limit is {MOST_CASES:,}. Split it into several runs.")
    cases: dict[str, Case] = {}
    for grid in grids:
        names = [name for name in PROPERTIES if name in grid]
        for values in itertools.product(*(grid[name] for name in names)):
            given = {name: value for name, value in zip(names, values, strict=True) if value is not None}
            if "requests" in given and (clash := next((name for name in LENGTHS if name in given), None)):
                raise InputError(f"--requests gives the batch and all its lengths. Remove {flag(clash)}.")
            case = checked_case({"dtype": default_dtype} | given)
            cases.setdefault(case.id, case)
    return list(cases.values())


def checked_case(values: dict[str, Any]) -> Case:
    case = build_case(values)
    own = {described.name: described for described in operator_of(case).properties}
    for name, value in values.items():
        if name not in own and value not in (None, DEFAULTS.get(name)):
            raise InputError(f"the operator {case.operator} has no property {name}. Remove {flag(name)}.")
    for described in own.values():
        if objection := described.objection(case):
            raise InputError(objection)
    for name, slot in slots(case, "BHSD").items():
        if (elements := math.prod(slot.shape)) > MOST_ELEMENTS:
            size = f"{name} would hold {elements:,} elements"
            raise InputError(f"{size}, and the limit is 2^34. Use a smaller shape.")
    return case
