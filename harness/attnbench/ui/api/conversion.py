"""From Python's values to the planner's, and from rows to a DataFrame."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from attnbench.errors import InputError, located, unknown
from attnbench.grouping import grouped
from attnbench.operators.grid import parse_axis
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.options import OPTIONS
from attnbench.plan.request import Request, make_request
from attnbench.problem.definitions import Grid
from attnbench.results.cells import columns_of
from attnbench.results.columns import COLUMNS, Row
from attnbench.ui.api.arguments import Backends, Function, is_by_backend
from attnbench.ui.api.functions import plugin_file


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping) else [given]


def selectors(backends: Backends) -> list[str]:
    found = []
    for backend in listed(backends):
        if isinstance(backend, str | os.PathLike):
            found.append(os.fspath(backend))
        elif isinstance(backend, Function) or callable(backend):
            found.append(str(plugin_file(backend if isinstance(backend, Function) else Function(backend))))
        else:
            raise InputError(f"{backend!r} is not a backend. Give a name, the path of a plugin, or a function.")
    for name, files in grouped(set(found) - set(map(str, listed(backends))), lambda path: Path(path).stem).items():
        if len(files) > 1:
            raise InputError(f"two functions are named {name}. Pass one as attnbench.Function(..., name='other').")
    return found


def grid(case: Mapping[str, Any]) -> Grid:
    found = {}
    for name, given in case.items():
        if given is not None:
            values = given.split(",") if isinstance(given, str) else listed(given)
            with located(name):
                found[name] = parse_axis(name, (_spelling(name, value) for value in values))
    return found


def request_from(backends: Backends, given: Mapping[str, Any], keywords: Collection[str], **fields: Any) -> Request:
    """`given` holds properties of a case, and those run options that `keywords` allows."""
    for name in given:
        if name not in keywords and name not in PROPERTIES:
            raise unknown("argument", name, [*keywords, *PROPERTIES])
    values = {name: _option_value(name, value) for name, value in given.items() if name in keywords}
    overrides = grid({name: value for name, value in given.items() if name in PROPERTIES})
    return make_request(backends=selectors(backends), overrides=overrides, **values, **fields)


def _option_value(keyword: str, value: Any) -> Any:
    if is_by_backend(keyword):
        if not isinstance(value or {}, Mapping):
            raise InputError(f"{value!r} names no backend. Give a dict, such as {{'jax-xla': {value!r}}}.")
        return [f"{backend}={one}" for backend, values in (value or {}).items() for one in listed(values)]
    if OPTIONS[keyword].type == Path | None:
        return Path(value) if value else None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def frame(rows: list[Row]) -> pd.DataFrame:
    """A number that was not measured is NaN, even where no row has it."""
    table = pd.DataFrame(rows, columns=columns_of(rows))
    table["status"] = [str(row["status"]) for row in rows]
    numeric = [name for name, column in COLUMNS.items() if column.kind in (int, float) and table[name].dtype == object]
    for name, column in COLUMNS.items():
        if column.kind is bool and name in PROPERTIES:  # an empty switch is off
            table[name] = [bool(row.get(name)) for row in rows]
    return table.astype(dict.fromkeys(numeric, float))


def _spelling(name: str, value: Any) -> Any:
    if name in ("dtype", "kv_dtype"):  # torch.float16, np.float16 and jnp.float16 too
        return getattr(value, "__name__", value)
    return "default" if name == "scale" and value is None else value
