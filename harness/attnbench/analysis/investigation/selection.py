"""Finding the rows that the user means."""

import contextlib
import re
import shlex
from pathlib import Path
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.problem.grid import Grid, flag
from attnbench.problem.masks import parse_mask
from attnbench.problem.properties import DEFAULTS, default_scale
from attnbench.results.columns import Row
from attnbench.results.reader import read_rows
from attnbench.results.standing import completed

_LABEL = re.compile(r"([^:]+?) \[(.+)\]")


def numbered_rows(path: Path) -> list[Row]:
    """Each with its whole case, and its `number`: 1 for the first row under the header."""
    if not (rows := read_rows(path)):
        raise InputError(f"{path} has no rows. Give a file that `attnbench compare` wrote.")
    return [completed(row | {"number": number}) for number, row in enumerate(rows, start=1)]


def spelling(row: Row) -> str:
    return row["backend"] if row["variant"] == "default" else f"{row['backend']}:{row['variant']}"


def card(row: Row) -> str:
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
    if case_id is not None:
        if not (found := [row for row in rows if row["case_id"] == case_id]):
            raise InputError(f"--case {case_id}: no such row. Copy the id from the column case_id, or leave it out.")
        rows = found
    for name, wanted in grid.items():
        if not (found := [row for row in rows if any(_has(row, name, value) for value in wanted)]):
            present = ", ".join(dict.fromkeys(str(row[name]).lower() for row in rows))
            raise InputError(f"{flag(name)} {','.join(map(str, wanted))}: no such row. Choose from: {present}.")
        rows = found
    return rows


def _has(row: Row, name: str, value: Any) -> bool:
    if name == "scale" and value is None:
        value = default_scale(row["head_dim"])
    if name == "precision" and row[name] is None:  # not float32
        return value == DEFAULTS[name]
    if name == "mask":
        with contextlib.suppress(InputError):  # it does not fit this row's lengths, or its file is not here
            value = str(parse_mask(value, row["seq"], row["kv_seq"]))
    return row[name] == value
