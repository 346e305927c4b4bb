"""`store` is not timed, so it may rearrange a cache but do none of a call's work."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

from attnbench.errors import PluginError
from attnbench.problem.case import Case
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.storage import Slot

_REMEDY = "that work belongs in run"


def require_same_cache(case: Case, pool: Slot, stored: Any) -> None:
    """Raises if the shapes or dtypes show that `store` did more than rearrange the KV cache."""
    assert pool.layout
    smallest = math.prod(pool.own_shape[:3]) * min(case.head_dim, case.value_dim)  # an array of scales is smaller
    repeated = sorted(
        case.heads if axis == "H" else size for axis, size in zip(pool.layout, pool.own_shape, strict=True)
    )
    for array in arrays_in(stored):
        dtype = str(array.dtype).rpartition(".")[2]
        is_cache = "float" in dtype and math.prod(array.shape) >= smallest
        if is_cache and array.dtype.itemsize != DTYPES[pool.dtype].itemsize:
            raise PluginError(f"store turns {pool.dtype} into {dtype}; {_REMEDY}")
        if pool.logical_shape[1] < case.heads and sorted(array.shape) == repeated:
            raise PluginError(f"store repeats the key/value heads; {_REMEDY}")


def arrays_in(stored: Any) -> Iterator[Any]:
    if hasattr(stored, "dtype"):
        yield stored
    elif isinstance(stored, Mapping | tuple | list):
        for item in stored.values() if isinstance(stored, Mapping) else stored:
            yield from arrays_in(item)
    elif is_dataclass(stored) or isinstance(stored, SimpleNamespace):
        yield from arrays_in(getattr(stored, "__dict__", {}))
