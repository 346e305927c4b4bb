"""Reading a scenario file."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attnbench.errors import InputError, located, unknown
from attnbench.operators.grid import parse_axis
from attnbench.operators.registry import PROPERTIES
from attnbench.operators.softmax.input_files import path_of
from attnbench.plan.backends import is_file
from attnbench.plan.builtin import builtin_scenarios
from attnbench.plan.gates import METRICS, RULES, Gate
from attnbench.plan.variants import Presets, VariantGrid
from attnbench.problem.definitions import Grid
from attnbench.problem.parsers import choice
from attnbench.text import decode, read_bytes

FORMAT_VERSION = 1
MOST_BYTES = 1 << 20

_TOP_LEVEL = {
    "schema": int,
    "description": str,
    "backends": list,
    "baseline": str,
    "grid": dict,
    "cases": list,
    "variants": list,
    "presets": dict,
    "gates": list,
}
_TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


@dataclass
class Scenario:
    name: str
    source: str = ""
    grids: list[Grid] = field(default_factory=lambda: [{}])
    backends: list[str] = field(default_factory=list)
    baseline: str | None = None
    variants: list[VariantGrid] = field(default_factory=list)
    presets: Presets = field(default_factory=dict)
    gates: list[Gate] = field(default_factory=list)


def find_scenario(spelling: str, device_kind: str) -> Scenario:
    """A built-in name or a file. A built-in `NAME-cpu` stands in for `NAME` on a CPU."""
    if spelling.lower().endswith(".toml") or os.sep in spelling:
        return read_scenario(Path(spelling).expanduser())
    builtins = builtin_scenarios()
    if spelling not in builtins:
        raise unknown("scenario", spelling, builtins)
    return read_scenario(builtins.get(f"{spelling}-{device_kind}", builtins[spelling]))


def description_of(path: Path) -> str:
    return _document(path).get("description", "")


def read_scenario(path: Path) -> Scenario:
    with located(str(path)):
        top = _table(_document(path), _TOP_LEVEL)
        if not top:
            raise InputError("it is empty. Add a [grid] of shapes, or a list of backends.")
        if top.get("schema", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"it has schema {top['schema']}, and this attnbench reads {FORMAT_VERSION}. Upgrade it.")
        shared = _grid(top.get("grid", {}), "grid", path.parent)
        cases = [shared | _grid(entry, place, path.parent) for place, entry in _entries(top, "cases", dict)]
        with located("presets"):
            presets = _table(top.get("presets", {}), dict.fromkeys(top.get("presets", {}), dict))
        if top.get("gates") and "baseline" not in top:
            raise InputError('gates need something to compare with. Add baseline = "BACKEND" at the top.')
        return Scenario(
            name=path.stem,
            source=str(path),
            grids=cases or [shared],
            backends=[_beside(name, path.parent) for _, name in _entries(top, "backends", str)],
            baseline=top.get("baseline"),
            variants=[_variant_grid(entry, place) for place, entry in _entries(top, "variants", dict)],
            presets=presets,
            gates=[_gate(entry, place) for place, entry in _entries(top, "gates", dict)],
        )


def _document(path: Path) -> dict[str, Any]:
    try:
        data = read_bytes(path, MOST_BYTES)
        # The built-in scenarios are UTF-8, so `list` and the default run need not import the decoder.
        return tomllib.loads(data.decode("utf-8-sig") if path in builtin_scenarios().values() else decode(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}.") from None


def _table(table: dict[str, Any], types: dict[str, type], required: str | None = None) -> dict[str, Any]:
    for key, value in table.items():
        if key not in types:
            raise unknown("key", key, types)
        _expect(key, value, types[key])
    if required and required not in table:
        raise InputError(f"{required} is missing. Add it.")
    return table


def _expect(place: str, value: Any, kind: type) -> None:
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise InputError(f"{place} must be {_TYPE_NAMES[kind]}, not {value!r}.")


def _entries(top: dict[str, Any], key: str, kind: type) -> list[tuple[str, Any]]:
    entries = [(f"{key}[{number}]", entry) for number, entry in enumerate(top.get(key, []), start=1)]
    for place, entry in entries:
        _expect(place, entry, kind)
    return entries


def _grid(table: dict[str, Any], place: str, folder: Path) -> Grid:
    grid = {}
    for key, given in table.items():
        values = given if isinstance(given, list) else [given]
        if key == "inputs":
            values = [value if value == "none" else folder / path_of(str(value)) for value in values]
        with located(f"{place}.{key}"):
            grid[key] = parse_axis(key, values)
    for name in grid.keys() & {"mask", "score_mod"}:
        grid[name] = [text and ":".join(_beside(part, folder) for part in text.split(":")) for text in grid[name]]
    return grid


def _beside(name: str, folder: Path) -> str:
    """Files that a scenario names are found from its own folder."""
    return str(folder / Path(name).expanduser()) if is_file(name) else name


def _variant_grid(table: dict[str, Any], place: str) -> VariantGrid:
    with located(place):
        entry = _table(table, {"backend": str, "name": str, "options": dict, "optional": bool}, required="backend")
    name = " ".join(entry.get("name", "").split()) or None
    return VariantGrid(place, entry["backend"], name, entry.get("options", {}), entry.get("optional", False))


def _gate(table: dict[str, Any], place: str) -> Gate:
    with located(place):
        entry = _table(table, {"metric": str, "phase": str} | dict.fromkeys(RULES, float), required="metric")
        if entry["metric"] not in METRICS:
            raise unknown("metric", entry["metric"], METRICS)
        rules = [rule for rule in RULES if rule in entry]
        if len(rules) != 1 or not 0 <= entry[rules[0]] < float("inf"):
            raise InputError(f"give exactly one of {', '.join(RULES)}, as a finite number of at least 0.")
        phase = choice(*PROPERTIES["phase"].values)(entry["phase"]) if "phase" in entry else None
    return Gate(entry["metric"], rules[0], entry[rules[0]], phase)
