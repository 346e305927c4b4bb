"""Options that several commands take."""

import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.errors import InputError, located
from attnbench.operators.grid import flag
from attnbench.operators.registry import PROPERTIES
from attnbench.problem.definitions import Property
from attnbench.problem.dtypes import QUANTISED
from attnbench.runtime.devices import DEVICE_METAVAR
from attnbench.ui.cli.completion import backend_names

_PANEL = "Cases: each option takes a comma list, and 4k is 4096"
_CHOICE = "A comma list of names, globs or files. NAME@LABEL is a copy for another environment. Default: all."
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


def _split_backends(given: list[str] | None) -> list[str] | None:
    return given and [selector for text in given for selector in _selectors_in(text)]


def _selectors_in(text: str) -> list[str]:
    """Splits at commas, except those in a glob's brackets and in the path of a file that exists."""
    parts, selectors = _COMMA_OUTSIDE_BRACKETS.split(text), []
    while parts:
        count = next((n for n in range(len(parts), 1, -1) if _is_existing_file(",".join(parts[:n]))), 1)
        selector, parts = ",".join(parts[:count]), parts[count:]
        selectors.append(selector if _is_existing_file(selector) else selector.strip())
    if not all(selectors):
        raise InputError(f"the list of backends {text!r} has an empty entry. Give a name on each side of a comma.")
    return selectors


def _is_existing_file(selector: str) -> bool:
    path = re.sub(r"(?<=\.py)@[\w.+-]+$", "", selector)
    return os.path.isfile(os.path.expanduser(path))  # noqa: PTH111, PTH113 (Path's raise on a name that is too long)


Backends = Annotated[
    list[str] | None,
    Option(metavar="NAME|FILE.py", help=_CHOICE, autocompletion=backend_names, callback=_split_backends),
]
Targets = Annotated[
    list[str] | None,
    Argument(metavar="[BACKEND|FILE.py]...", help=_CHOICE, autocompletion=backend_names, callback=_split_backends),
]
Tables = Annotated[bool, Option("--tables", help="Print every case's table and every reason, however many.")]
Where = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="Keep only these rows. Repeatable; takes comma lists and globs."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")]
Device = Annotated[str | None, Option(metavar=DEVICE_METAVAR, help="Default: the best device present.")]
Gpu = Annotated[str | None, Option(metavar="MODEL", help="Refuse any other GPU: h100, h100-sxm, h200, ...")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="For one backend on one case, compilation included.")]
Seed = Annotated[int, Option(min=0, max=2**31, metavar="N", help="Of the inputs.")]
Pythons = Annotated[list[str] | None, Option(metavar="BACKEND=PATH", help="Run a backend in another interpreter.")]
ImportPaths = Annotated[list[str] | None, Option(metavar="BACKEND=PATH", help="Put a folder first on its import path.")]
Requirements = Annotated[
    list[str] | None, Option(metavar="BACKEND=REQUIREMENT", help="Add to or replace what a backend declares.")
]
Install = Annotated[bool, Option("--install", help="Download and cache environments where this one cannot serve.")]
ModelDtype = Annotated[
    str | None, Option("--dtype", metavar="DTYPE", help="Default: bfloat16 on a GPU, float32 on a CPU.")
]


def model_dtype(given: str | None, default: str) -> str:
    with located("--dtype"):
        if (dtype := PROPERTIES["dtype"].parse(given or default)) == QUANTISED:
            raise InputError("a model runs in float16, bfloat16 or float32. Choose one.")
    return dtype


def model_source(spelling: str) -> str:
    """What `from_pretrained` takes: a name on the hub, or the folder of a config."""
    path = os.path.expanduser(spelling)  # noqa: PTH111
    return str(Path(path).parent) if os.path.isfile(path) else path  # noqa: PTH113


def with_case_options(command: Callable[..., None]) -> Callable[..., None]:
    return _with_axes(command, {name: _help(described) for name, described in PROPERTIES.items()})


def with_case_filters(command: Callable[..., None]) -> Callable[..., None]:
    """For commands that choose among rows, where the options have no defaults to speak of."""
    return _with_axes(command, {name: f"Only rows whose {name} is in this comma list." for name in PROPERTIES})


def _help(described: Property) -> str:
    values = ("true", "false") if described.type is bool else described.values
    listed = f" Values: {', '.join(values)}." if values else ""
    default = described.default_help or (described.follows and f"as {described.follows}") or described.default
    return f"{described.help}{listed} Default: {default or str(default).lower()}.".replace("`", "")


def _with_axes(command: Callable[..., None], helps: dict[str, str]) -> Callable[..., None]:
    """Give the command an option for each property of a case, in place of its `**axes`."""
    signature = inspect.signature(command)
    own = list(signature.parameters.values())[:-1]
    axes = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                list[str] | None, Option(flag(name), metavar="LIST", help=text, rich_help_panel=_PANEL)
            ],
        )
        for name, text in helps.items()
    ]
    command.__signature__ = signature.replace(parameters=own + axes)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + axes}
    return command
