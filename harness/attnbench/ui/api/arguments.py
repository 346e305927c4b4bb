"""The types of the Python API's arguments."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Function:
    """A function as a backend, for when the defaults will not do. It is `run(q, k, v)`, or `prepare(case)`."""

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None  # default: the function's own
    framework: str | None = None  # default: the one that it uses
    layout: Literal["BHSD", "BSHD"] = "BHSD"
    features: Sequence[str] = ()


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in function has no signature
        return []


Backend = str | os.PathLike[str] | Callable[..., Any] | Function
Backends = Backend | Sequence[Backend]
ByBackend = Mapping[str, str | os.PathLike[str] | Sequence[str]]
