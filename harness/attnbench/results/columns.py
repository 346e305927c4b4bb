"""The columns, in order, with their types. They are described in columns.toml."""

import re
import tomllib
from pathlib import Path
from typing import Any

Row = dict[str, Any]  # a figure that was not measured is None
LIST_SEPARATOR = " | "

_FORMAT = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}

SCHEMA: int = _FORMAT["schema"]
DESCRIPTIONS: dict[str, dict[str, Any]] = _FORMAT["columns"]
COLUMNS: dict[str, type] = {name: _TYPES[column["type"]] for name, column in DESCRIPTIONS.items()}
OPTIONAL = tuple(name for name, column in DESCRIPTIONS.items() if column.get("optional"))
KEY = ("case_id", "backend", "variant", "load", "cache")

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def as_row(cells: dict[str, Any]) -> Row:
    return cells


def empty_row() -> Row:
    return as_row(dict.fromkeys(COLUMNS))


def key_of(row: Row) -> tuple[str, ...]:
    return tuple(row[name] for name in KEY)


def plain_text(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def split_list(cell: str | None) -> list[str]:
    return cell.split(LIST_SEPARATOR) if cell else []
