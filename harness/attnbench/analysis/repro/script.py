"""The standalone script of a row: a header, the plugin, the row with its driver, the carried files, the launcher."""

import ast
import importlib.util
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attnbench.analysis.investigation.selection import card, spelling
from attnbench.analysis.repro.carried import harness_files, literal, with_helpers
from attnbench.analysis.repro.command import case_values, device_of, environment_list, json_cell
from attnbench.analysis.repro.launcher import FOLDER, HEADING
from attnbench.analysis.repro.lookup import backend_of
from attnbench.errors import InputError
from attnbench.imports import parsed, read_file
from attnbench.operators.grid import checked_case
from attnbench.problem.case import essentials
from attnbench.results.columns import Row, plain_text
from attnbench.results.standing import is_timed
from attnbench.results.wording import case_title, figure

_GUIDE = (
    "Run it with Python. It needs NumPy and the plugin's libraries, and exits with 1 if the result is wrong. "
    "Edit the plugin or the row below, and run it again."
)
_START = f"""\
# The launcher, at the end, unpacks the files that this script carries, and then runs the next two sections.
exec(open(__file__, encoding="utf-8").read().rpartition("\\n{HEADING}Launcher\\n")[2])
"""


class Script:
    """Raises InputError if the row can have none."""

    def __init__(self, row: Row) -> None:
        self._row, self._case, self._backend = row, checked_case(case_values(row)), backend_of(row)
        self._path, self._package = self._backend.path, self._backend.found.package
        self._import_path = list(map(str, environment_list(row, "import_path")))
        self._backend.environment.import_path = [str(Path(one).expanduser().absolute()) for one in self._import_path]
        self._backend.environment.requires = list(map(str, environment_list(row, "requires")))
        self._is_edited = self._backend.read_source().digest != row["plugin_digest"]
        self._mask_file: str | None = getattr(self._case.mask, "file", None)
        futures, plugin = self._plugin()
        sections = {
            "The plugin": plugin,
            "The row": f"{self._values()}\n{_own_source('driver')}",
            "Carried files": self._files(),
            "Launcher": _own_source("launcher"),
        }
        body = "".join(f"\n\n{HEADING}{title}\n{code.rstrip()}\n" for title, code in sections.items())
        self.text = f"{self._docstring()}\n\n{futures}{_START}{body}"

    def warnings(self) -> Iterator[str]:
        row = self._row
        if self._is_edited:
            # The row's interpreter is never run here, so its editable installs are unknown.
            changed = "may have changed" if environment_list(row, "python") else "has changed"
            yield f"{self._path.name} {changed} since this row, or code that it imports; the script has the new code"
        if self._mask_file and self._case.id != row["case_id"]:
            yield f"{self._mask_file}, or what it imports, has changed since this row; the script has the new code"
        if self._case.inputs:
            changed = "" if self._case.id == row["case_id"] else ", which has changed since this row"
            yield f"the script reads {self._case.inputs}{changed}; send that file with it"
        if row["status"] in ("unsupported", "unavailable"):
            yield f"the row is {row['status']}, and the script tries the case all the same"
        if self._package:
            yield f"the script imports the package {self._package.partition('.')[0]}; install that where it is to run"
        if row["environment"]:
            yield f"the row ran in its own environment; run the script in that too: {row['environment']}"

    def _plugin(self) -> tuple[str, str]:
        """Its `__future__` imports, which Python takes only at the top of a file, and the rest."""
        try:
            source = importlib.util.decode_source(read_file(self._path))
        except (SyntaxError, ValueError) as error:
            raise InputError(f"cannot read {self._path}: {error}. Mend that file.") from None
        if "cloudpickle" in self._backend.source.libraries:
            raise InputError(f"{self._path.name} holds a pickled function, and no source. Write it as a plugin file.")
        imports = [node for node in parsed(source).body if isinstance(node, ast.ImportFrom)]
        if not self._package and any(node.level for node in imports):
            raise InputError(f"{self._path.name} is part of a package. Install that, and give the backend by name.")
        futures = [str(ast.get_source_segment(source, node)) for node in imports if node.module == "__future__"]
        for future in futures:
            source = source.replace(future, "pass  # its __future__ import is at the top of the script", 1)
        return "".join(f"{future}\n\n" for future in futures), source

    def _values(self) -> str:
        case = essentials(self._case)
        if self._mask_file:
            carried = f"{FOLDER}/beside-mask/{Path(self._mask_file).name}"
            case["mask"] = case["mask"].replace(self._mask_file, carried, 1)
        values = {
            "case": case,
            "options": json_cell(self._row, "options"),
            "device": device_of(self._row).kind,
            "launch": self._row["launch"],
            "tolerance": self._row["tolerance"],
            "seed": abs(self._row["seed"] or 0),
            "framework": self._backend.source.framework,
            "package": self._package,
        }
        return f"ROW = {_dictionary(values)}\n"

    def _files(self) -> str:
        helpers = {} if self._package else with_helpers(self._path, self._import_path)
        files = {f"beside-plugin/{name}": source for name, source in helpers.items() if name != self._path.name}
        if self._mask_file:
            mask = with_helpers(Path(self._mask_file), self._import_path)
            files |= {f"beside-mask/{name}": source for name, source in mask.items()}
        entries = (f"FILES[{name!r}] = {literal(source)}\n" for name, source in (files | harness_files()).items())
        return "\n".join(["FILES = {}\n", *entries])

    def _docstring(self) -> str:
        """Whatever the row's cells hold stays a string, and starts no section."""
        row = self._row
        machine = ", ".join(filter(None, [card(row), row["driver"] and f"driver {row['driver']}", row["versions"]]))
        edited = " The plugin's digest differs from that run's." if self._is_edited else ""
        paragraphs = [f"{spelling(row)}: {case_title(row)}.", f"Seen on {machine}: {_outcome(row)}{edited}", _GUIDE]
        text = "\n\n".join(textwrap.fill(plain_text(text), 116, break_on_hyphens=False) for text in paragraphs)
        escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n#", "\n #")
        return f'"""{escaped}\n"""'


def _outcome(row: Row) -> str:
    if not is_timed(row):
        return f"{row['status']}: {row['reason'] or 'no reason given'}"
    facts = [f"{figure(row['time_ms'], 4)} ms of {'host' if row['timer'] == 'host' else 'device'} time"]
    if row["queued_ms"]:
        facts.append(f"{figure(row['queued_ms'])} ms for each call in a loop")
    if row["error"] and row["error_limit"]:
        facts.append(f"error {row['error']:.1e} (limit {row['error_limit']:.1e})")
    return f"{', '.join(facts)}."


def _dictionary(values: dict[str, Any]) -> str:
    """One entry on each line. Unlike `repr`, `unparse` writes an infinity or a NaN as an expression."""
    lines = [f"{name!r}: {_expression(value)}," for name, value in values.items()]
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}" if lines else "{}"


def _expression(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_expression, value))}]"
    return _dictionary(value) if isinstance(value, dict) else ast.unparse(ast.Constant(value))


def _own_source(module: str) -> str:
    return Path(__file__).with_name(f"{module}.py").read_text("utf-8")
