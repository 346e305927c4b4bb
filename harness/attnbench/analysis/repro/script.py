"""The standalone script of a row. It makes the inputs, calls the kernel, compares with plain attention, and times."""

import ast
import math
import re
import symtable
import textwrap
from collections.abc import Iterator
from pathlib import Path

import jinja2

from attnbench.analysis.investigation.selection import card, spelling
from attnbench.analysis.repro.calls import KernelCall, library_call
from attnbench.analysis.repro.command import case_values, device_of, environment_list, json_cell
from attnbench.analysis.repro.evidence import inputs_for, limits_for, underflow_of
from attnbench.analysis.repro.lookup import backend_of
from attnbench.analysis.repro.masks import rule_of
from attnbench.analysis.repro.own_plugin import plugin_call
from attnbench.errors import InputError
from attnbench.kit import key_counts, offsets
from attnbench.operators.grid import checked_case, flag
from attnbench.operators.softmax.inputs.drawing import key_factor
from attnbench.paths import is_builtin_backend
from attnbench.problem.case import Case, essentials, flattened
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.storage import LAYOUTS
from attnbench.results.columns import Row, plain_text
from attnbench.results.standing import is_timed
from attnbench.results.wording import case_title, figure
from attnbench.runtime.frameworks import FRAMEWORKS
from attnbench.runtime.status import Status

_ANY_VALUE = (
    "batch", "heads", "kv_heads", "seq", "kv_seq", "requests", "head_dim", "value_dim", "mask", "phase", "scale",
    "precision", "logit_gain", "logit_shift",
)  # fmt: skip
_SOME_VALUES = {"operator": ("softmax",), "dtype": tuple(DTYPES), "memory_layout": ("contiguous", "bshd", "bhsd")}
_MOST_SCORES = 2**27  # of one KV head, which the script holds several times over in float64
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
        self._row, self._case, self._backend = row, _plain_case(row), backend_of(row)
        environment, self._device = self._backend.environment, device_of(row).kind
        import_path = map(str, environment_list(row, "import_path"))
        environment.import_path = [str(Path(one).expanduser().absolute()) for one in import_path]
        environment.requires = list(map(str, environment_list(row, "requires")))
        self._is_edited = self._backend.read_source().digest != row["plugin_digest"]
        self._is_built_in = is_builtin_backend(self._backend.path)
        if self._is_built_in:
            self.call = library_call(self._backend, self._case, row)
        else:
            self.call = plugin_call(self._backend, self._case, json_cell(row, "options"), self._device)
        self.text = f"{self._docstring()}\n\n{_joined(self.call, self._steps(), self._is_built_in)}"

    def warnings(self) -> Iterator[str]:
        row, package = self._row, self._backend.found.package
        if self._is_edited:
            # The row's interpreter is never run here, so its editable installs are unknown.
            changed = "may have changed" if environment_list(row, "python") else "has changed"
            name = self._backend.path.name
            yield f"{name} {changed} since this row, or code that it imports; the script has the new code"
        if row["status"] in ("unsupported", "unavailable"):
            yield f"the row is {row['status']}, and the script tries the case all the same"
        if package:
            yield f"the script imports the package {package.partition('.')[0]}; install that where it is to run"
        elif self.call.header.startswith("sys.path"):
            yield f"the script imports modules from {self._backend.path.parent}; send those with it"
        if row["environment"]:
            yield f"the row ran in its own environment; run the script in that too: {row['environment']}"

    def _steps(self) -> str:
        row, case, source = self._row, flattened(self._case), self._backend.source
        framework, layout = source.framework, source.declared("LAYOUT")
        if framework not in FRAMEWORKS or layout not in LAYOUTS:
            raise InputError(f"{self._backend.path.name} does not set FRAMEWORK and LAYOUT to plain, valid strings.")
        if framework == "numpy" and case.needs_gradients and not self.call.backward:
            raise InputError("NumPy derives no gradients, and the plugin has no `backward`.")
        if row["launch"] == "graph" and not is_timed(row):
            raise InputError("the row failed in a CUDA graph, and a script captures none.")
        inputs = inputs_for(row, case)
        limits = limits_for(row, case, inputs)
        # A step that shares no factor with the length reaches other rows in each head.
        least_step = -(-case.group * case.seq * case.kv_seq // _MOST_SCORES)
        step = next(one for one in range(least_step, 2 * least_step + case.seq) if math.gcd(one, case.seq) == 1)
        if step > 1 and row["status"] == Status.WRONG:
            raise InputError(
                "plain attention would not fit in memory. `attnbench check` finds a small case that fails."
            )
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        templates.globals |= {one.__name__: one for one in (key_counts, key_factor, offsets)}
        return templates.get_template("script.jinja").render(
            vars(inputs),
            case=case,
            call=self.call,
            framework=framework,
            torch=framework == "torch",
            kind=self._device,
            layout=layout,
            stored=layout if case.memory_layout == "contiguous" else case.memory_layout.upper(),
            gradients=case.needs_gradients,
            rule=rule_of(self._case),
            needs_dense_mask=_mentions(self.call.code, "seen"),
            limits=limits,
            underflow=underflow_of(case, inputs.input_set),
            step=step,
            calls=max(1, min(100, round(_LOOP_MS / (row["queued_ms"] or row["time_ms"] or _LOOP_MS)))),
        )

    def _docstring(self) -> str:
        """Whatever the row's cells hold stays a string."""
        row = self._row
        machine = ", ".join(filter(None, [card(row), row["driver"] and f"driver {row['driver']}", row["versions"]]))
        remarks = " The plugin has changed since." * (self._is_edited and not self._is_built_in)
        remarks += " The row replayed a CUDA graph, and this script does not." * (row["launch"] == "graph")
        paragraphs = [f"{spelling(row)}: {case_title(row)}.", f"Seen on {machine}: {_outcome(row)}{remarks}"]
        text = "\n\n".join(textwrap.fill(plain_text(text), 116, break_on_hyphens=False) for text in paragraphs)
        escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n#", "\n #")
        return f'"""{escaped}\n"""'


def _plain_case(row: Row) -> Case:
    case = checked_case(case_values(row))
    for name, value in essentials(case).items():
        if name not in _ANY_VALUE and value not in _SOME_VALUES.get(name, ()):
            raise InputError(f"scripts cover plain softmax attention, and this case has {flag(name)} {value}.")
    return case


def _joined(call: KernelCall, steps: str, is_built_in: bool) -> str:
    """Puts the imports and the plugin before the steps."""
    header, futures = call.header, re.findall(r"^from __future__ import [\w, ]+$", call.header, re.MULTILINE)
    for future in futures:  # Python takes them only at the top of a file
        header = header.replace(future, "", 1)
    own = {line for line in header.splitlines() if line in _IMPORTS.values()}
    needed = {name: line for name, line in _IMPORTS.items() if line not in own and _mentions(steps, name)}
    early = [name for name in ("sys", "SimpleNamespace") if _mentions(header, name)]
    taken = _assigned(header) - {name for name, line in _IMPORTS.items() if line in own}
    if taken & (_assigned(steps) | needed.keys()):  # the steps must not change the plugin's globals
        body = "\n".join([*needed.values(), "", re.sub("\n\n+", "\n\n", steps)])
        steps, needed = f"def reproduce():\n{textwrap.indent(body.lstrip(), '    ')}\n\nreproduce()\n", {}
    imports = [*futures, *(line for name, line in _IMPORTS.items() if name in (*needed, *early))]
    steps = re.sub("\n{4,}", "\n\n\n", steps)
    if is_built_in:
        return "\n".join([*imports, *filter(None, [header]), "", steps])
    return "\n".join([*imports, "", "# The plugin.", header, "", "", steps]).lstrip()


def _mentions(code: str, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(ast.parse(code)))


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
