"""The types of the Python API's arguments."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeVar

from attnbench.plan.options import OPTIONS

ApiFunction = TypeVar("ApiFunction", bound=Callable[..., Any])


@dataclass(frozen=True)
class Function:
    """Wraps a function as a backend, with settings other than the defaults. It is `run(q, k, v)` or `prepare(case)`."""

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


def is_by_backend(keyword: str) -> bool:
    """Whether the option's value is a dict by backend."""
    return str(OPTIONS[keyword].metadata["metavar"]).startswith("BACKEND=")


def with_run_options(keywords: Iterable[str]) -> Callable[[ApiFunction], ApiFunction]:
    """Shows these options of `plan/options.py` in a function's signature and docstring. They arrive in its `**`."""

    def add_to(function: ApiFunction) -> ApiFunction:
        signature = inspect.signature(function)
        *parameters, rest = signature.parameters.values()
        lines = [inspect.getdoc(function) or "", ""]
        for keyword in keywords:
            option = OPTIONS[keyword]
            kind, default = (ByBackend | None, None) if is_by_backend(keyword) else (option.type, option.default)
            parameters.append(inspect.Parameter(keyword, rest.KEYWORD_ONLY, default=default, annotation=kind))
            lines.append(f"{keyword}: {option.metadata['help']}")
        parameters.append(rest.replace(name="case"))
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return add_to
