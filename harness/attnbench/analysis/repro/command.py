"""The `attnbench compare` command that runs a row again."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from attnbench.errors import InputError, located
from attnbench.operators.grid import flag
from attnbench.operators.registry import PROPERTIES, build_case
from attnbench.plan.request import Request
from attnbench.problem.case import essentials
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row, cell, plain_text
from attnbench.runtime.devices import stand_ins
from attnbench.runtime.devices.base import Device


def compare_command(options: Iterable[tuple[str, object]], scenario: str | None = None) -> str:
    words = (word for name, value in options for word in (flag(name), str(value)))
    return plain_text(shlex.join(["attnbench", "compare", *filter(None, [scenario]), *words]))


def rerun_command(row: Row) -> str:
    device, values = device_of(row), case_values(row)
    # These values may name a file, which need not be on this machine.
    verbatim = {name: value for name, value in values.items() if PROPERTIES[name].parse_stored}
    case = essentials(build_case({name: value for name, value in values.items() if name not in verbatim})) | verbatim
    options: list[tuple[str, object]] = [("backend", selector_of(row)), ("device", row["device_id"] or device.kind)]
    options += case.items()
    options += [("option", f"{key}={json.dumps(value)}") for key, value in json_cell(row, "options").items()]
    return compare_command(options + setting_options(row) + environment_options(row))


def selector_of(row: Row) -> str:
    """Returns the value of `--backend` for the row, including its @LABEL."""
    name = backend_name(row)
    return (row["plugin"] or name) + row["backend"].removeprefix(name)


def setting_options(row: Row) -> list[tuple[str, object]]:
    """Returns the row's run options that differ from their defaults."""
    with located(_place(row, "load")):
        usual_cache = Conditions.parse(
            row["load"] or Request.load, None, Request.launch, device_of(row).default_cache
        ).cache
    usual = {"load": Request.load, "cache": usual_cache, "launch": Request.launch, "seed": Request.seed}
    usual["tolerance"] = Request.tolerance
    options = [(name, cell(row, name)) for name, value in usual.items() if cell(row, name) not in (None, value)]
    if row["timeout_s"] not in (None, Request.timeout_s):
        options.append(("timeout", f"{row['timeout_s']:g}"))
    return options


def environment_options(row: Row) -> list[tuple[str, object]]:
    names = {"python": "python", "import_path": "import_path", "requires": "require"}
    return [(names[key], f"{row['backend']}={value}") for key in names for value in environment_list(row, key)]


def backend_name(row: Row) -> str:
    """Returns the backend's name without the label of its environment."""
    stem = PurePath(row["plugin"] or "").stem  # a file's name may hold an @, and so may a revision
    return stem if f"{row['backend']}@".startswith(f"{stem}@") else row["backend"].partition("@")[0]


def device_of(row: Row) -> Device:
    """Returns a stand-in for the row's device, in which only the kind, index and name are real."""
    with located(_place(row, "device_id")):
        return replace(stand_ins(row["device_id"], None)[0], name=row["device"] or "")


def case_values(row: Row) -> dict[str, Any]:
    """Returns the case's values, validated as on the command line, since they go into a command and into code."""
    values = {}
    for name, described in PROPERTIES.items():
        if row.get(name) is not None:
            with located(_place(row, name)):
                values[name] = described.parse(cell(row, name))
    return values


def json_cell(row: Row, column: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(cell(row, column) or "{}"), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise InputError(f"{_place(row, column)}: it is not a JSON object. Correct or empty that cell.")


def environment_list(row: Row, key: str) -> list[Any]:
    given = json_cell(row, "environment").get(key) or []
    return given if isinstance(given, list) else [given]


def _place(row: Row, column: str) -> str:
    """Only a row that was read from a file has a number."""
    return f"row {row['number']}, column {column}" if "number" in row else f"column {column}"
