"""`--where COLUMN=VALUE`."""

import contextlib
import fnmatch
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.results.columns import Row

_LISTED_VALUES = 12


def matching(rows: list[Row], clauses: list[str]) -> list[Row]:
    """The rows that meet every clause. A clause may list values, of which any will do."""
    for clause in clauses:
        name, equals, wanted = clause.partition("=")
        if not equals:
            raise InputError(f"--where {clause}: write it as COLUMN=VALUE, such as mask=causal.")
        columns = {column for row in rows for column in row}
        column = name if name in columns else name.replace("-", "_")
        if column not in columns:
            raise unknown("--where column", name, columns)
        present = dict.fromkeys(row.get(column) for row in rows)
        accepted = {value for value in present if any(_meets(value, text) for text in (wanted, *wanted.split(",")))}
        if not accepted:
            listed = ", ".join(_spelt(value) or "(empty)" for value in list(present)[:_LISTED_VALUES])
            more = ", ..." if len(present) > _LISTED_VALUES else ""
            raise InputError(f"--where {clause} leaves no row. Choose from: {listed}{more}.")
        rows = [row for row in rows if row.get(column) in accepted]
    return rows


def _meets(value: Any, text: str) -> bool:
    if isinstance(value, bool):
        return _spelt(value) == text.lower()
    if isinstance(value, int | float):
        with contextlib.suppress(ValueError):
            return value == (float(text[:-1]) * 1024 if text.endswith("k") else float(text))
    return _spelt(value) == text or fnmatch.fnmatchcase(_spelt(value), text)


def _spelt(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
