"""Finding the rows that the user means."""

import contextlib
import fnmatch
import re
import shlex
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.operators.grid import flag
from attnbench.operators.registry import PROPERTIES, operator_in
from attnbench.problem.definitions import Grid
from attnbench.results.cells import columns_of
from attnbench.results.columns import Row, cell
from attnbench.results.reader import read_rows
from attnbench.results.standing import completed

_LISTED_VALUES = 12
_LABEL = re.compile(r"([^:]+?) \[(.+)\]")


def numbered_rows(path: Path) -> list[Row]:
    """Reads the rows, and fills in their cases' defaults and their `number`, which is 1 under the header."""
    if not (rows := read_rows(path)):
        raise InputError(f"{path} has no rows. Give a file that `attnbench compare` wrote.")
    return [completed(row | {"number": number}) for number, row in enumerate(rows, start=1)]


def spelling(row: Row) -> str:
    return row["backend"] if row["variant"] == "default" else f"{row['backend']}:{row['variant']}"


def spelt(value: object) -> str:
    """A cell's value, as it is typed on a command line."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def gpu_name(row: Row) -> str:
    return " ".join(filter(None, [row["device"], row["form_factor"]])) or "an unnamed device"


def of_backend(rows: list[Row], given: str) -> list[Row]:
    """`BACKEND:VARIANT`, `BACKEND [VARIANT]` as tables have it, or a backend alone for its default or only variant."""
    if not any(row["backend"] == given for row in rows) and (label := _LABEL.fullmatch(given)):
        given = ":".join(label.groups())
    if exact := [row for row in rows if given in (spelling(row), f"{row['backend']}:{row['variant']}")]:
        return exact
    name, _, variant = given.partition(":")
    if not (own := [row for row in rows if row["backend"] == name]):
        raise unknown("backend", name, {str(row["backend"]) for row in rows})
    variants = sorted({str(row["variant"]) for row in own})
    if variant:
        raise unknown(f"variant of {name}", variant, variants)
    if len(variants) > 1:
        choices = ", ".join(shlex.quote(f"{name}:{variant}") for variant in variants)
        raise InputError(f"{name} has several variants. Choose from: {choices}.")
    return own


def of_cases(rows: list[Row], case_id: str | None, grid: Grid) -> list[Row]:
    """Filters rows by `--case` and the case options, whose values are parsed already."""
    if case_id is not None:
        rows = _keep(rows, f"--case {case_id}", "case_id", [case_id], _has)
    for name, wanted in grid.items():
        rows = _keep(rows, f"{flag(name)} {','.join(map(str, wanted))}", name, wanted, _has)
    return rows


def matching(rows: list[Row], clauses: list[str]) -> list[Row]:
    """Filters rows by `--where COLUMN=VALUE`, on any column, with comma lists and globs."""
    columns, rows = columns_of(rows), list(map(completed, rows))
    for clause in clauses:
        name, equals, wanted = clause.partition("=")
        if not equals:
            raise InputError(f"--where {clause}: write it as COLUMN=VALUE, such as mask=causal.")
        if (column := name if name in columns else name.replace("-", "_")) not in columns:
            raise unknown("--where column", name, columns)
        rows = _keep(rows, f"--where {clause}", column, {wanted, *wanted.split(",")}, _matches)
    return rows


def _keep(
    rows: list[Row], option: str, column: str, wanted: Collection[Any], test: Callable[[Row, str, Any], bool]
) -> list[Row]:
    if kept := [row for row in rows if any(test(row, column, value) for value in wanted)]:
        return kept
    present = list(dict.fromkeys(spelt(row.get(column)) or "(empty)" for row in rows))
    listed = ", ".join(present[:_LISTED_VALUES]) + (", ..." if len(present) > _LISTED_VALUES else "")
    raise InputError(f"{option} leaves no row. Choose from: {listed} (column {column}).")


def _has(row: Row, column: str, value: Any) -> bool:
    operator = operator_in(row)
    with contextlib.suppress(InputError):  # it does not fit this row's lengths, or its file is not here
        value = operator.spelling(column, value, row)
    default = next((one.default_given(row) for one in operator.properties if one.name == column), None)
    own, wanted = (default if given is None else given for given in (cell(row, column), value))
    return own == wanted


def _matches(row: Row, column: str, text: str) -> bool:
    value = row.get(column)
    if value is None and column in PROPERTIES and text.lower() == "none":  # as in `--bias none`
        return True
    if isinstance(value, bool):
        return spelt(value) == text.lower()
    if isinstance(value, int | float):
        with contextlib.suppress(ValueError):
            return value == (float(text[:-1]) * 1024 if text.endswith("k") else float(text))
    return spelt(value) == text or fnmatch.fnmatchcase(spelt(value), text)
