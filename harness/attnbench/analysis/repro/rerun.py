"""The `attnbench compare` command that runs many rows again."""

import contextlib
import csv
import io
import json
import math
from dataclasses import dataclass
from typing import Any

from attnbench.analysis.investigation.selection import spelt
from attnbench.analysis.repro.command import (
    compare_command,
    device_of,
    environment_options,
    json_cell,
    selector_of,
    setting_options,
)
from attnbench.errors import InputError
from attnbench.operators.grid import expand
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.builtin import builtin_scenarios
from attnbench.plan.scenario import find_scenario
from attnbench.problem.properties import LENGTHS
from attnbench.results.columns import Row, cell
from attnbench.runtime.status import Status

SHAPES_FILE = "cases.csv"


@dataclass(frozen=True)
class Rerun:
    command: str
    shapes: str = ""  # what the command needs in SHAPES_FILE, where the cases are no grid


def rerun_of(rows: list[Row]) -> Rerun:
    """Returns the command for rows of one scenario and one set-up."""
    first = rows[0]
    device, cases = device_of(first), list({row["case_id"]: row for row in rows}.values())
    ran = [row for row in rows if row["status"] != Status.UNAVAILABLE]
    options: list[tuple[str, object]] = [("device", device.kind), *setting_options(first)]
    options += [("backend", selector) for selector in dict.fromkeys(map(selector_of, ran))]
    # A built-in backend declares its own requirements, and the paths of this machine are of no use on another.
    options += dict.fromkeys(option for row in ran if "@" in row["backend"] for option in environment_options(row))
    if _is_built_in(first["scenario"], device.kind, device.default_dtype, cases):
        return Rerun(compare_command(options, first["scenario"]))
    values: dict[str, dict[str, None]] = {}
    for name, value in (item for row in ran for item in json_cell(row, "options").items()):
        values.setdefault(name, {})[json.dumps(value)] = None
    options += [("option", f"{name}={','.join(own)}") for name, own in values.items()]
    table = _stated(cases)
    axes = {name: dict.fromkeys(map(spelt, column)) for name, column in table.items()}
    if math.prod(map(len, axes.values())) == len(cases) and not any("" in axis for axis in axes.values()):
        return Rerun(compare_command([*((name, ",".join(axis)) for name, axis in axes.items()), *options]))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [table, *zip(*(map(spelt, own) for own in table.values()), strict=True)]
    )
    return Rerun(compare_command([("shapes", SHAPES_FILE), *options]), text.getvalue())


def _is_built_in(name: str | None, kind: str, dtype: str, cases: list[Row]) -> bool:
    """Case options, or another release, can give a scenario's name to other cases."""
    with contextlib.suppress(InputError):
        if name in builtin_scenarios():
            return {case.id for case in expand(find_scenario(name, kind).grids, dtype)} == {
                it["case_id"] for it in cases
            }
    return False


def _stated(cases: list[Row]) -> dict[str, list[Any]]:
    """Returns each property's value in each case, without the properties that need not be stated."""
    table = {}
    for name, described in PROPERTIES.items():
        column = [None if case.get("requests") and name in LENGTHS else cell(case, name) for case in cases]
        is_basic = described.always_in_id and not described.follows
        if any(
            value is not None and (is_basic or value != described.default_given(case))
            for value, case in zip(column, cases, strict=True)
        ):
            table[name] = column
    return table
