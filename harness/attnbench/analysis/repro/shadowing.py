"""Modules beside a plugin for which the row's worker may have imported others of the same name."""

import os
from collections.abc import Iterator
from pathlib import Path

from attnbench.analysis.repro.command import environment_list
from attnbench.imports import imported_by, neighbour, parsed
from attnbench.results.columns import Row


def import_path_of(row: Row) -> list[Path]:
    folders = environment_list(row, "import_path")
    return [Path(os.path.expanduser(str(folder))) for folder in folders]  # noqa: PTH111


def shadowing_doubts(row: Row, plugin: Path, sources: dict[Path, str]) -> Iterator[str]:
    """`sources` are the files that the script holds."""
    versions = dict(item.partition("=")[::2] for item in (row["versions"] or "").split())
    for name in dict.fromkeys(name for source in sources.values() for name in imported_by(parsed(source))):
        if not (found := neighbour(plugin, name)):
            continue
        held = [source for path, source in sources.items() if path.is_relative_to(found)]
        described = f"the {found.name} beside {plugin.name}"
        if not held:
            if found.is_file() or (found / "__init__.py").is_file():
                yield f"another {name} is imported before {described}; the script leaves that out, and imports {name}"
        elif name in versions and not any(versions[name] in source for source in held):
            yield f"the row ran with {name} {versions[name]}; the script holds {described}, which may never have run"
        elif _is_out_of_sight(row):
            yield f"the script holds {described}, which never ran if the row's environment has a {name} of its own"


def _is_out_of_sight(row: Row) -> bool:
    is_another_python = environment_list(row, "python") or environment_list(row, "requires")
    return bool(is_another_python) or not all(map(os.path.exists, import_path_of(row)))
