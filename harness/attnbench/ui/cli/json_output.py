"""`--json`: one object on standard output, while all that is meant for people goes to standard error."""

import contextlib
import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import typer

from attnbench.analysis.investigation.changes import Change
from attnbench.results.columns import COLUMNS, Row


@contextlib.contextmanager
def json_output(wanted: bool) -> Iterator[dict[str, Any]]:
    """Yields the object for the command to fill. `passed` follows from how the block ends, as the exit status does."""
    answer: dict[str, Any] = {"passed": False, "rows": []}
    try:
        with contextlib.redirect_stdout(sys.stderr if wanted else sys.stdout):
            yield answer
        answer["passed"] = True
    except typer.Exit as ending:
        answer["passed"] = ending.exit_code == 0
        raise
    except Exception as error:
        answer["error"] = str(error)
        raise
    finally:
        if wanted:
            print(json.dumps(_finite(answer), allow_nan=False))


def json_row(row: Row, *more: str) -> dict[str, Any]:
    """Has the columns of the CSV, and then those named in `more`."""
    return {name: row.get(name) for name in (*COLUMNS, *more)}


def json_change(change: Change) -> dict[str, Any]:
    """The new row, or the old one if it is missing, with the verdict and the old row beside it."""
    old = json_row(change.old) if change.old else None
    return json_row(change.row) | {"verdict": change.verdict, "ratio": change.ratio, "old": old}


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
