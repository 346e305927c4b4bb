"""From Python's values to the planner's, and from rows to a DataFrame."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from attnbench.errors import InputError, located, unknown
from attnbench.grouping import grouped
from attnbench.operators.grid import parse_axis
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.provisioning import EnvironmentOptions
from attnbench.problem.definitions import Grid
from attnbench.results.cells import columns_of
from attnbench.results.columns import COLUMNS, Row
from attnbench.ui.api.arguments import Backends, ByBackend, Function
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
            raise InputError(f"{backend!r} is no backend. Give a name, the path of a plugin, or a function.")
    for name, files in grouped(set(found) - set(map(str, listed(backends))), lambda path: Path(path).stem).items():
        if len(files) > 1:
            raise InputError(f"two functions are named {name}. Pass one as attnbench.Function(..., name='other').")
    return found


def grid(case: Mapping[str, Any]) -> Grid:
    found = {}
    for name, given in case.items():
        if name not in PROPERTIES:
            raise unknown("argument", name, PROPERTIES)
        if given is not None:
            values = given.split(",") if isinstance(given, str) else listed(given)
            with located(name):
                found[name] = parse_axis(name, (_spelling(name, value) for value in values))
    return found


def environment_options(
    python: ByBackend | None, import_path: ByBackend | None, require: ByBackend | None, install: bool
) -> EnvironmentOptions:
    def settings(given: ByBackend | None) -> list[str]:
        if not isinstance(given or {}, Mapping):
            raise InputError(f"{given!r} names no backend. Give a dict, such as {{'jax-xla': {given!r}}}.")
        return [f"{backend}={value}" for backend, values in (given or {}).items() for value in listed(values)]

    return EnvironmentOptions(settings(python), settings(import_path), settings(require), install)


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
