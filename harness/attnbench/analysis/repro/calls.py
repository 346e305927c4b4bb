"""How a script calls a built-in backend's library. Each library's folder has a file that writes the call."""

import runpy

from attnbench.analysis.repro.command import json_cell
from attnbench.errors import InputError, Unsupported
from attnbench.plan.backends import Backend
from attnbench.problem.case import Case
from attnbench.problem.script import KernelCall
from attnbench.results.columns import Row, split_list


def library_call(backend: Backend, case: Case, row: Row) -> KernelCall:
    """Runs `call` of `backends/LIBRARY/_LIBRARY_script.py`, which imports no library itself.

    It is given the backend's name, the case, the options, and what the plugin noted in the row. It returns the imports,
    and code that defines `attention(q, k, v)`. That code may use the script's `scale`, `visible(b, h, i, j)`, the dense
    mask `seen`, `key_counts` under a padding mask, and `cu_seqlens_q` and `cu_seqlens_k` with requests.
    """
    name = backend.found.name
    notes = [*split_list(row["detail"]), *(f"{path} mask" for path in split_list(row["mask_path"]))]
    try:
        if not (writer := next(backend.path.parent.glob("_*_script.py"), None)):
            raise Unsupported
        imports, code = runpy.run_path(str(writer))["call"](name, case, json_cell(row, "options"), notes)
    except Unsupported as error:
        raise InputError(f"the call that {name} makes {str(error) or 'here'} is too long for a script.") from None
    return KernelCall("\n".join(imports), "\n".join(code) + "\n")
