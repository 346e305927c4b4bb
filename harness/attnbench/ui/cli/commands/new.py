"""`attnbench new`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.errors import InputError, unknown

_FOLDER = Path(__file__).parents[2] / "templates"
_TEMPLATES = {path.stem.removesuffix("_plugin"): path for path in sorted(_FOLDER.glob("*_plugin.py"))}


def command(
    name: Annotated[str, Argument(help="The backend's name. The file is NAME.py.")],
    framework: Annotated[str, Option(metavar="|".join(_TEMPLATES), autocompletion=lambda: list(_TEMPLATES))] = "torch",
    paged: Annotated[bool, Option("--paged", help="For an inference engine's ragged batches and paged cache.")] = False,
) -> None:
    """Write a plugin that passes `attnbench check`, for you to put your kernel in."""
    from attnbench.plan.builtin import builtin_backends
    from attnbench.results.store import create_file

    if framework.lower() not in _TEMPLATES:
        raise unknown("framework", framework, _TEMPLATES)
    template = _TEMPLATES[framework.lower()]
    if paged and not (template := template.with_name(f"{framework.lower()}_paged.py")).exists():
        raise InputError(f"there is no paged plugin for {framework} to start from. Choose another --framework.")
    path = Path(name.removesuffix(".py") + ".py")
    if not re.fullmatch(r"[^\W_][\w.-]{0,99}\.py", path.name):
        raise InputError(f"{name!r} cannot name a backend. Start with a letter or digit; then - _ . may follow too.")
    if path.stem in builtin_backends():
        raise InputError(f"{path.stem} is a built-in backend. Choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        create_file(path, template.read_bytes())
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists. Choose another name, or delete it.") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
    print(f"Wrote {path}. Put your kernel in its `run`, then:")
    print(f"  attnbench check {path}")
    case = "--requests q256_8q1s1k --page-size 16" if paged else "--seq 1k --mask causal"
    print(f"  attnbench compare --backend {path} --backend '*' {case}")
