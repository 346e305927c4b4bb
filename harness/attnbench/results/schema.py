"""A row as JSON, and the JSON Schema that describes it."""

import json
import math
from typing import Any

from attnbench.results.columns import COLUMNS, FILLED_BY_OPERATOR, KEY, LIST_SEPARATOR, SCHEMA, Column, Row
from attnbench.results.migration import REQUIRED_COLUMNS


def json_line(row: Row) -> str:
    """JSON has no number for inf or nan, and null would say that nothing was measured: so they are strings."""
    unbounded = {name: str(value) for name, value in row.items() if type(value) is float and not math.isfinite(value)}
    return json.dumps(row | unbounded, allow_nan=False) + "\n"


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An attnbench result row",
        "description": (
            "One line of `attnbench export`. The result CSV has the same columns, in this order, with an empty cell "
            f"for null. A list is one string, joined by '{LIST_SEPARATOR}'. A row's key is {', '.join(KEY)}."
        ),
        "version": SCHEMA,
        "type": "object",
        "properties": {name: _property(name, column) for name, column in COLUMNS.items()},
        "required": list(REQUIRED_COLUMNS),
        "allOf": [
            {
                "if": {"properties": {"operator": {"const": operator}}, "required": ["operator"]},
                "then": {"properties": {name: {"not": {"type": "null"}} for name in names if not COLUMNS[name].filled}},
            }
            for operator, names in FILLED_BY_OPERATOR.items()
        ],
        "additionalProperties": {"description": "A column that a user has added.", "type": ["string", "null"]},
    }


def json_type(column: Column) -> str:
    return {int: "integer", float: "number", bool: "boolean"}.get(column.kind, "string")


def _property(name: str, column: Column) -> dict[str, Any]:
    types = [json_type(column)] if column.filled else [json_type(column), "null"]
    rules: dict[str, Any] = {"const": SCHEMA} if name == "schema" else {}
    if column.values:
        rules["enum"] = [*column.values, *([] if column.filled else [None])]
    if column.unbounded:
        types.append("string")
        rules["pattern"] = "^(inf|nan)$"
    return {"description": column.about, "type": types if len(types) > 1 else types[0], **rules}
