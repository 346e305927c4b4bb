"""The standalone script of a row. It makes the inputs, calls the kernel, compares with plain attention, and times."""

import re
import symtable
import textwrap
from collections.abc import Iterator
from pathlib import Path

from attnbench.analysis.investigation.selection import gpu_name, spelling
from attnbench.analysis.repro.calls import library_call
from attnbench.analysis.repro.command import case_values, device_of, environment_list, json_cell
from attnbench.analysis.repro.lookup import backend_of
from attnbench.analysis.repro.own_plugin import plugin_call
from attnbench.errors import InputError
from attnbench.operators.grid import checked_case
from attnbench.paths import is_builtin_backend
from attnbench.problem.case import operator_of
from attnbench.problem.script import KernelCall, ScriptOrder, WrongValues, mentions
from attnbench.problem.storage import LAYOUTS
from attnbench.results.columns import Row, plain_text, split_list
from attnbench.results.standing import is_timed
from attnbench.results.wording import case_title, figure
from attnbench.runtime.frameworks import FRAMEWORKS
from attnbench.runtime.status import Status

_LOOP_MS = 50
_IMPORTS = {
    "sys": "import sys",
    "time": "import time",
    "SimpleNamespace": "from types import SimpleNamespace",
    "jax": "import jax",
    "jnp": "import jax.numpy as jnp",
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
    "torch": "import torch",
}


class Script:
    """Raises InputError, which says why, if the row can have none."""

    def __init__(self, row: Row) -> None:
        self._row, self._case, self._backend = row, checked_case(case_values(row)), backend_of(row)
        operator_of(self._case).require_script(self._case)
        environment, self._device = self._backend.environment, device_of(row).kind
        import_path = map(str, environment_list(row, "import_path"))
        environment.import_path = [str(Path(one).expanduser().absolute()) for one in import_path]
        environment.requires = list(map(str, environment_list(row, "requires")))
        self._is_edited = self._backend.read_source().digest != row["plugin_digest"]
        self.is_built_in = is_builtin_backend(self._backend.path)
        if self.is_built_in:
            self.call = library_call(self._backend, self._case, row)
        else:
            self.call = plugin_call(self._backend, self._case, json_cell(row, "options"), self._device)
        code = _joined(self.call, self._steps(), self.is_built_in, environment.import_path)
        self.text = f"{self._docstring()}\n\n{code}"

    def warnings(self) -> Iterator[str]:
        row, package = self._row, self._backend.found.package
        if self._is_edited:
            # The row's interpreter is never run here, so its editable installs are unknown.
            changed = "may have changed" if environment_list(row, "python") else "has changed"
            name = self._backend.path.name
            yield f"{name} {changed} since this row, or code that it imports; the script has the new code"
        if row["status"] in ("unsupported", "unavailable"):
            yield f"the row is {row['status']}, and the script tries the case anyway"
        if package:
            yield f"the script imports the package {package.partition('.')[0]}; install that where it is to run"
        elif self.call.header.startswith(("sys.path", "__file__")):
            yield f"the script uses the plugin's other files, from {self._backend.path.parent}; send those with it"
        if folders := self._backend.environment.import_path:
            yield f"the script imports libraries from {', '.join(folders)}; elsewhere, install them instead"
        if environment_list(row, "python") or environment_list(row, "requires"):
            yield f"the row ran in its own environment; run the script in that too: {row['environment']}"

    def _steps(self) -> str:
        row, case, source = self._row, self._case, self._backend.source
        framework, layout = source.framework, source.declared("LAYOUT")
        if framework not in FRAMEWORKS or layout not in LAYOUTS:
            raise InputError(f"{self._backend.path.name} does not set FRAMEWORK and LAYOUT to plain, valid strings.")
        if framework == "numpy" and case.needs_gradients and not self.call.backward:
            raise InputError("NumPy derives no gradients, and the plugin has no `backward`.")
        if row["launch"] == "graph" and not is_timed(row):
            raise InputError("the row failed in a CUDA graph, and a script captures none.")
        order = ScriptOrder(
            call=self.call,
            framework=framework,
            layout=layout,
            device=self._device,
            seed=abs(row["seed"] or 0),
            calls_in_a_loop=max(1, min(100, round(_LOOP_MS / (row["queued_ms"] or row["time_ms"] or _LOOP_MS)))),
            wrong=_wrong_values(row),
            accepted_error=(row["error"] or 0.0) if is_timed(row) else 0.0,
        )
        return operator_of(case).script_steps(case, order)

    def _docstring(self) -> str:
        """Whatever the row's cells hold stays a string."""
        row = self._row
        machine = ", ".join(filter(None, [gpu_name(row), row["driver"] and f"driver {row['driver']}", row["versions"]]))
        remarks = " The plugin has changed since." * (self._is_edited and not self.is_built_in)
        remarks += " The row replayed a CUDA graph, and this script does not." * (row["launch"] == "graph")
        paragraphs = [f"{spelling(row)}: {case_title(row)}.", f"Seen on {machine}: {_outcome(row)}{remarks}"]
        text = "\n\n".join(textwrap.fill(plain_text(text), 116, break_on_hyphens=False) for text in paragraphs)
        escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n#", "\n #")
        return f'"""{escaped}\n"""'


def _wrong_values(row: Row) -> WrongValues | None:
    """Raises InputError for a failure that one call, compared with the right answer, might not show."""
    if row["status"] != Status.WRONG:
        if not is_timed(row) and row["error"] is not None:
            raise InputError("the kernel failed after a right call, and the row does not say on which inputs.")
        return None
    if not (row["wrong_on"] and row["error"] and row["error_limit"]):
        raise InputError(
            "the row names no single call that gives wrong values. Its fault is a shape, a dtype or a stray write, "
            "or shows only over several calls. If the row is from an earlier release, run the command above, "
            "and use its row."
        )
    return WrongValues(row["wrong_on"], split_list(row["wrong_outputs"]), row["error"], row["error_limit"])


def _joined(call: KernelCall, steps: str, is_built_in: bool, import_path: list[str]) -> str:
    """Puts the imports and the plugin before the steps."""
    header, futures = call.header, re.findall(r"^from __future__ import [\w, ]+$", call.header, re.MULTILINE)
    for future in futures:  # Python takes them only at the top of a file
        header = header.replace(future, "", 1)
    own = {line for line in header.splitlines() if line in _IMPORTS.values()}
    needed = {name: line for name, line in _IMPORTS.items() if line not in own and mentions(steps, name)}
    early = [name for name in ("sys", "SimpleNamespace") if mentions(header, name)]
    taken = _assigned(header) - {name for name, line in _IMPORTS.items() if line in own}
    if taken & (_assigned(steps) | needed.keys()):  # the steps must not change the plugin's globals
        body = "\n".join([*needed.values(), "", re.sub("\n\n+", "\n\n", steps)])
        steps, needed = f"def reproduce():\n{textwrap.indent(body.lstrip(), '    ')}\n\nreproduce()\n", {}
    first = ["import sys", "", f"sys.path[:0] = {import_path!r}  # the row's libraries", ""] if import_path else []
    rest = [line for name, line in _IMPORTS.items() if name in (*needed, *early) and line not in first]
    imports = [*futures, *first, *rest]
    steps = re.sub("\n{4,}", "\n\n\n", steps)
    if is_built_in:
        return "\n".join([*imports, *filter(None, [header]), "", steps])
    return "\n".join([*imports, "", "# The plugin.", header, "", "", steps]).lstrip()


def _assigned(code: str) -> set[str]:
    return {one.get_name() for one in symtable.symtable(code, "", "exec").get_symbols() if one.is_local()}


def _outcome(row: Row) -> str:
    if not is_timed(row):
        return f"{row['status']}: {row['reason'] or 'no reason given'}"
    facts = [f"{figure(row['time_ms'], 4)} ms of {'host' if row['timer'] == 'host' else 'device'} time"]
    if row["queued_ms"]:
        facts.append(f"{figure(row['queued_ms'])} ms for each call in a loop")
    if row["error"] and row["error_limit"]:
        facts.append(f"error {row['error']:.1e} (limit {row['error_limit']:.1e})")
    return f"{', '.join(facts)}."
