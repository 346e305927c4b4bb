"""Options that several commands take."""

import inspect
from collections.abc import Callable
from typing import Annotated

from typer import Argument, Option

from attnbench.problem.axes import flag
from attnbench.runtime.devices import DEVICE_METAVAR
from attnbench.ui.cli.completion import backend_names

_AXIS_HELP = {
    "batch": "Batch sizes. This and the next options take comma lists, and the cases are their product. [1]",
    "heads": "Query heads. [8]",
    "kv_heads": "Key/value heads. [as heads]",
    "seq": "Query length; 4k is 4096. [1024]",
    "kv_seq": "Key length. [as seq]",
    "head_dim": "Dimension of q and k. [64]",
    "value_dim": "Dimension of v. [as head-dim]",
    "dtype": "float16, bfloat16, float32. [bfloat16 on a GPU, float32 on a CPU]",
    "mask": "none, causal, window:W, ...; `attnbench list` shows all. [none]",
    "phase": "fwd, bwd, fwdbwd. [fwd]",
    "scale": "Factor on the scores. [head-dim ** -0.5]",
    "softcap": "Cap on the scores, or none. [none]",
    "alibi": "true, false. [false]",
    "lse": "Return the log-sum-exp too: true, false. [false]",
    "stop_gradient": "No gradient into the prefix's K and V from later queries: true, false. [false]",
    "precision": "Matrix products in float32: strict, tf32. [strict]",
    "memory_layout": "contiguous, bshd (a model's transposed views), bhsd. [contiguous]",
    "logit_gain": "Standard deviation of the scores. [1]",
}

_CHOICE = "Names, globs or files; NAME@LABEL is a copy for another environment. Default: all."
Backends = Annotated[list[str] | None, Option(metavar="NAME|FILE.py", help=_CHOICE, autocompletion=backend_names)]
Targets = Annotated[
    list[str] | None, Argument(metavar="[BACKEND|FILE.py]...", help=_CHOICE, autocompletion=backend_names)
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")]
Device = Annotated[str | None, Option(metavar=DEVICE_METAVAR, help="Default: the best device present.")]
Gpu = Annotated[str | None, Option(metavar="MODEL", help="Refuse any other card: h100, h100-sxm, h200, ...")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="For one backend on one case, compilation included.")]
Seed = Annotated[int, Option(min=0, max=2**31, metavar="N", help="Of the inputs.")]
Pythons = Annotated[list[str] | None, Option(metavar="BACKEND=PATH", help="Run a backend in another interpreter.")]
ImportPaths = Annotated[list[str] | None, Option(metavar="BACKEND=PATH", help="Put a folder first on its import path.")]
Requirements = Annotated[
    list[str] | None, Option(metavar="BACKEND=REQUIREMENT", help="Add to or replace what a backend declares.")
]
Install = Annotated[bool, Option("--install", help="Download and cache environments where this one cannot serve.")]


def with_case_options(command: Callable[..., None]) -> Callable[..., None]:
    return _with_axes(command, _AXIS_HELP)


def with_case_filters(command: Callable[..., None]) -> Callable[..., None]:
    """For commands that choose among rows, where the options have no defaults to speak of."""
    return _with_axes(command, {name: f"Only rows whose {name} is in this comma list." for name in _AXIS_HELP})


def _with_axes(command: Callable[..., None], helps: dict[str, str]) -> Callable[..., None]:
    """Give the command an option for each property of a case, in place of its `**axes`."""
    signature = inspect.signature(command)
    own = list(signature.parameters.values())[:-1]
    axes = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[list[str] | None, Option(flag(name), metavar="LIST", help=text)],
        )
        for name, text in helps.items()
    ]
    command.__signature__ = signature.replace(parameters=own + axes)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + axes}
    return command
