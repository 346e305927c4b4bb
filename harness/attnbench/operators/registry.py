"""All operators, and the properties of their cases."""

import importlib
from dataclasses import replace
from typing import Any

from attnbench.problem import parsers
from attnbench.problem.case import Case
from attnbench.problem.definitions import Property, Values
from attnbench.problem.operator import Operator
from attnbench.problem.properties import OPERATOR

_FOLDERS = ("softmax", "linear")

OPERATORS: dict[str, Operator[Any]] = {
    operator.name: operator
    for folder in _FOLDERS
    for operator in importlib.import_module(f"{__package__}.{folder}.operator").OPERATORS
}


def _all_properties() -> dict[str, Property]:
    """Operators that share a property's name must share its meaning. The first one's description stands for all."""
    found = {OPERATOR.name: replace(OPERATOR, parse=parsers.choice(*OPERATORS), values=tuple(OPERATORS))}
    for operator in OPERATORS.values():
        found |= {one.name: one for one in operator.properties if one.name not in found}
    return found


PROPERTIES = _all_properties()
OPT_IN = tuple(  # what FEATURES may name
    name for one in PROPERTIES.values() for name in ([one.feature or one.name] if one.opt_in else one.opt_in_values)
)
DEFAULTS = {  # of the optional properties, where it is a plain value
    name: one.default
    for name, one in PROPERTIES.items()
    if not (one.always_in_id or one.follows or callable(one.default))
}


def operator_in(values: Values) -> Operator[Any]:
    """Returns the operator of a row, or of a case's properties."""
    return OPERATORS[values.get("operator") or OPERATOR.default]


def build_case(given: Values) -> Case:
    """Makes a case from valid values, and derives those that are left out."""
    return operator_in(given).make_case(given)
