"""All that a script is made from: a row, and the plugin as it is now."""

import ast
from collections.abc import Iterator
from pathlib import Path

from attnbench.analysis.repro.command import backend_name, case_values, device_of, json_cell
from attnbench.analysis.repro.lookup import backend_of
from attnbench.analysis.repro.shadowing import import_path_of, shadowing_doubts
from attnbench.analysis.repro.source.files import read_source, with_neighbours
from attnbench.analysis.repro.source.syntax import module_bindings
from attnbench.errors import InputError
from attnbench.imports import parsed
from attnbench.problem.case import Case
from attnbench.problem.grid import checked_case
from attnbench.problem.masks.custom import Custom
from attnbench.problem.storage import LAYOUTS
from attnbench.results.columns import Row
from attnbench.runtime.frameworks import FRAMEWORKS
from attnbench.runtime.stop_gradient import parts_of


class Subject:
    def __init__(self, row: Row) -> None:
        self.row, self.options = row, json_cell(row, "options")
        self.case = checked_case(case_values(row))
        self.device = "cuda" if device_of(row).startswith("cuda") else "cpu"
        name, backend = backend_name(row), backend_of(row)
        self.plugin, self.is_edited = backend.path, backend.source.digest != row["plugin_digest"]
        self.package = backend.found.package  # which the script imports, as it does any library
        self.import_path = import_path_of(row)
        if self.package:
            self.sources = {self.plugin: read_source(self.plugin)}
        else:
            self.sources = with_neighbours(self.plugin, self.import_path)
        if not self.package and _imports_relatively(self.sources[self.plugin]):
            raise InputError(f"{self.plugin.name} is part of a package. Install that, and give the backend by name.")
        if "cloudpickle" in self.sources[self.plugin]:
            raise InputError(f"{name} holds a pickled function, and no source. Write it as a plugin file.")
        self.framework, self.layout = self._declared("FRAMEWORK", FRAMEWORKS), self._declared("LAYOUT", LAYOUTS)

    @property
    def accepted(self) -> bool:
        """The row shows that this code takes the case."""
        return self.row["status"] in ("ok", "wrong") and not self.is_edited

    @property
    def mask_file(self) -> Path:
        return Path(self.case.mask.file).absolute()

    @property
    def parts(self) -> tuple[Case, Case]:
        """What `prepare` gets in place of a case with a stop-gradient."""
        return parts_of(self.case)

    def doubts(self) -> Iterator[str]:
        if self.is_edited:
            yield f"{self.plugin.name} has changed since this row (another plugin_digest); the script has the new code"
        if isinstance(self.case.mask, Custom) and self.case.id != self.row["case_id"]:
            yield f"{self.case.mask.file}, or what it imports, has changed since this row; the script has the new code"
        if self.row["status"] in ("unsupported", "unavailable"):
            yield f"the row is {self.row['status']}, and the script tries the case all the same"
        if self.package:
            yield f"the script imports the package {self.package.partition('.')[0]}; install that where it is to run"
        else:
            yield from shadowing_doubts(self.row, self.plugin, self.sources)
        if self.row["environment"]:
            yield f"the row ran in its own environment; run the script in that too: {self.row['environment']}"

    def _declared(self, name: str, choices: tuple[str, ...]) -> str:
        """In the plugin, or else in the one neighbour that it can have come from."""
        trees = [parsed(source) for source in self.sources.values()]
        for tree in trees:
            last = next((node for node in reversed(tree.body) if module_bindings(node)[name]), None)
            match last:
                case ast.Assign(value=ast.Constant(str(value))) | ast.AnnAssign(value=ast.Constant(str(value))):
                    if value in choices:
                        return value
                case None | ast.ImportFrom() if sum(bool(module_bindings(other)[name]) for other in trees[1:]) == 1:
                    continue
            break
        raise InputError(f"{self.plugin.name} must be valid Python that sets {name} to one of {choices}, as a literal.")


def _imports_relatively(source: str) -> bool:
    return any(isinstance(node, ast.ImportFrom) and node.level for node in parsed(source).body)
