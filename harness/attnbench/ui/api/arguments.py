"""The types of the Python API's arguments."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypedDict


@dataclass(frozen=True)
class Function:
    """A function as a backend, for when the defaults will not do. It is `run(q, k, v)`, or `prepare(case)`."""

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None  # default: the function's own
    framework: Literal["torch", "jax", "numpy"] | None = None  # default: the one that it uses
    layout: Literal["BHSD", "BSHD"] = "BHSD"
    features: Sequence[str] = ()


Backend = str | os.PathLike[str] | Callable[..., Any] | Function
Backends = Backend | Sequence[Backend]
ByBackend = Mapping[str, str | os.PathLike[str] | Sequence[str]]

_Sizes = int | str | Sequence[int | str]
_Words = str | Sequence[str]
_Numbers = float | Sequence[float | None] | None
_Switches = bool | Sequence[bool]


class CaseOptions(TypedDict, total=False):
    """Each takes one value or several. The cases are their product."""

    batch: _Sizes
    heads: _Sizes
    kv_heads: _Sizes
    seq: _Sizes
    kv_seq: _Sizes
    head_dim: _Sizes
    value_dim: _Sizes
    dtype: _Words
    mask: _Words
    phase: _Words
    scale: _Numbers
    softcap: _Numbers
    alibi: _Switches
    lse: _Switches
    stop_gradient: _Switches
    precision: _Words
    memory_layout: _Words
    logit_gain: float | Sequence[float]
