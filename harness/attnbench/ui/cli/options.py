"""Options that several commands take."""

import inspect
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from attnbench.errors import InputError, located
from attnbench.operators.grid import flag, parse_options
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.options import OPTIONS
from attnbench.problem.definitions import Property
from attnbench.problem.dtypes import QUANTISED
from attnbench.ui.cli.completion import backend_names

if TYPE_CHECKING:
    from attnbench.plan.request import Request

Command = Callable[..., None]

_PANEL = "Case options (each takes a comma-separated list, and 4k means 4096)"
_CHOICE = (
    "The backends to run, as a comma-separated list of names, globs or plugin files. NAME@LABEL runs a "
    "second copy with its own environment. Default: all."
)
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


def _declared(keyword: str) -> Any:
    about = OPTIONS[keyword].metadata
    return Option(about.get("flag", flag(keyword)), metavar=about["metavar"], help=about["help"])


Backends = Annotated[
    list[str] | None,
    Option(metavar="NAME|FILE.py", help=_CHOICE, autocompletion=backend_names, callback=_split_backends),
]
Targets = Annotated[
    list[str] | None,
    Argument(metavar="[BACKEND|FILE.py]...", help=_CHOICE, autocompletion=backend_names, callback=_split_backends),
]
Tables = Annotated[bool, Option("--tables", help="Print every case's table and every reason, without shortening.")]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=VALUE",
        help="Use only the rows with this value. Repeatable; takes comma-separated lists and globs.",
    ),
]
Json = Annotated[
    bool, Option("--json", help="Print the result as one JSON object. All other output goes to standard error.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the --out file if it exists.")]
Device = Annotated[str | None, _declared("device")]
ModelDtype = Annotated[
    str | None,
    Option(
        "--dtype",
        metavar="DTYPE",
        help="The dtype in which the model runs. Default: bfloat16 on a GPU, float32 on a CPU.",
    ),
]


def require_markdown_name(option: str, path: Path | None) -> None:
    if path and (path.suffix.lower() != ".md" or os.path.isdir(path)):  # noqa: PTH112
        raise InputError(f"{option} {path}: the file would be replaced. Give a name that ends in .md.")


def model_dtype(given: str | None, default: str) -> str:
    with located("--dtype"):
        if (dtype := PROPERTIES["dtype"].parse(given or default)) == QUANTISED:
            raise InputError("a model runs in float16, bfloat16 or float32. Choose one.")
    return dtype


def model_source(spelling: str) -> str:
    """Returns the argument for `from_pretrained`: a name on the hub, or the folder of a config."""
    path = os.path.expanduser(spelling)  # noqa: PTH111
    return str(Path(path).parent) if os.path.isfile(path) else path  # noqa: PTH113


def with_run_options(keywords: Iterable[str]) -> Callable[[Command], Command]:
    """Gives a command these options of `plan/options.py`. They arrive in its `**given`, for `request_from`."""
    added = []
    for keyword in keywords:
        option = OPTIONS[keyword]
        is_repeated = "=" in (option.metadata["metavar"] or "")
        kind, default = (list[str] | None, None) if is_repeated else (option.type, option.default)
        added.append(_parameter(keyword, kind, _declared(keyword), default))
    return lambda command: _with_parameters(command, added)


def request_from(given: dict[str, Any], **fields: Any) -> "Request":
    """`given` holds the values of the run options and case options, and `fields` what the command adds to them."""
    from attnbench.plan.request import make_request
    from attnbench.plan.tuning import parse_option_flags

    values = {name: value for name, value in given.items() if name in OPTIONS and value is not None}
    values["options"] = parse_option_flags(values.get("options", []))
    overrides = parse_options({name: texts for name, texts in given.items() if name in PROPERTIES})
    return make_request(overrides=overrides, **values, **fields)


def with_case_options(command: Command) -> Command:
    return _with_axes(command, {name: _help(described) for name, described in PROPERTIES.items()})


def with_case_filters(command: Command) -> Command:
    """Adds the case options as filters on stored rows, so they have no defaults."""
    return _with_axes(command, {name: f"Use only the rows with one of these values of {name}." for name in PROPERTIES})


def _help(described: Property) -> str:
    values = ("true", "false") if described.type is bool else described.values
    listed = f" Values: {', '.join(values)}." if values else ""
    default = described.default_help or (described.follows and f"the same as {described.follows}") or described.default
    return f"{described.help}{listed} Default: {default or str(default).lower()}.".replace("`", "")


def _with_axes(command: Command, helps: dict[str, str]) -> Command:
    """Gives the command an option for each property of a case."""
    axes = {name: Option(flag(name), metavar="LIST", help=text, rich_help_panel=_PANEL) for name, text in helps.items()}
    return _with_parameters(command, [_parameter(name, list[str] | None, axis) for name, axis in axes.items()])


def _parameter(name: str, kind: Any, option: Any, default: Any = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _with_parameters(command: Command, added: list[inspect.Parameter]) -> Command:
    """Typer reads the signature, and passes these by keyword, so they arrive in the command's `**` parameter."""
    signature = inspect.signature(command)
    parameters = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD] + added
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
