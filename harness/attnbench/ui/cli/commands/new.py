"""`attnbench new`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.errors import InputError, located, unknown
from attnbench.operators.registry import OPERATORS, PROPERTIES
from attnbench.problem.properties import OPERATOR

_FOLDER = Path(__file__).parents[2] / "templates"
_TEMPLATES = {path.stem.removesuffix("_plugin"): path for path in sorted(_FOLDER.glob("*_plugin.py"))}


def command(
    name: Annotated[str, Argument(help="The new backend's name. Its plugin is written to NAME.py.")],
    framework: Annotated[
        str,
        Option(
            metavar="|".join(_TEMPLATES), help="The framework of your kernel.", autocompletion=lambda: list(_TEMPLATES)
        ),
    ] = "torch",
    paged: Annotated[
        bool, Option("--paged", help="Write a plugin for serving, with ragged batches and a paged KV cache.")
    ] = False,
    operator: Annotated[
        str, Option(metavar="|".join(OPERATORS), help="The kind of attention that it computes.")
    ] = OPERATOR.default,
) -> None:
    """Write a working plugin, as a template for your own kernel."""
    from attnbench.plan.builtin import builtin_backends
    from attnbench.results.store import create_file

    with located("--operator"):
        operator = PROPERTIES["operator"].parse(operator)
    source, case = _template(framework.lower(), operator, paged)
    path = Path(name.removesuffix(".py") + ".py")
    if not re.fullmatch(r"[^\W_][\w.-]{0,99}\.py", path.name):
        raise InputError(f"{name!r} cannot name a backend. Start with a letter or digit; then - _ . may follow too.")
    if path.stem in builtin_backends():
        raise InputError(f"{path.stem} is a built-in backend. Choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        create_file(path, source.encode())
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists. Choose another name, or delete it.") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
    print(f"Wrote {path}. Put your kernel in its `run`, then:")
    print(f"  attnbench check {path}")
    print(f"  attnbench compare --backend {path} --backend '*' {case}")


def _template(framework: str, operator: str, paged: bool) -> tuple[str, str]:
    """Returns the plugin's source, and the options of a case on which to try it."""
    if framework not in _TEMPLATES:
        raise unknown("framework", framework, _TEMPLATES)
    if operator == OPERATOR.default:
        kind = "paged" if paged else "plugin"
        case = "--requests q256_8q1s1k --page-size 16" if paged else "--seq 1k --mask causal"
    elif paged:
        raise InputError(f"{operator} has no KV cache to page. Remove --paged.")
    else:
        kind, case = "linear", f"--operator {operator} --seq 1k"
    if not (path := _FOLDER / f"{framework}_{kind}.py").exists():
        raise InputError(f"there is no {kind} plugin for {framework} to start from. Choose another --framework.")
    return path.read_text().replace('OPERATORS = ("gdn",)', f'OPERATORS = ("{operator}",)'), case
