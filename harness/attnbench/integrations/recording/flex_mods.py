"""Spells the `mask_mod` and `score_mod` of a FlexAttention call as properties of a case.

The program's own file cannot be named there, because loading it would run the program. So a function is written out
from the graph that torch.compile traced, into a file beside the workload.
"""

import hashlib
import math
from pathlib import Path
from typing import Any

from attnbench.integrations import masks
from attnbench.integrations.cases import Inexpressible

_MOST_MASK_ELEMENTS = 2**28
_INDICES = "b, h, q_idx, kv_idx"
_FILE = '''"""A program's {name}, as torch.compile traced it."""

from math import inf, nan

import torch
from torch import device

{traced}


def {name}({parameters}):
    result = forward(None, {parameters})
    return result[0] if isinstance(result, tuple) else result
'''
_IMPORTED = {"inf", "nan", "torch", "device", "NoneType", "fx_pytree", "pytree"}  # the last three are never used


class FlexMods:
    def __init__(self, node: Any) -> None:
        owner = node.graph.owning_module
        self._score_mod, self._mask_mod = (getattr(owner, one.target) for one in (node.args[3], node.args[4][-1]))
        self._changes_scores = any(one.op.startswith("call_") for one in self._score_mod.graph.nodes)
        self._is_positional = any(one.users for one in self._mask_mod.graph.find_nodes(op="placeholder"))
        # The compiler will change the graphs.
        self._score_source = _source(self._score_mod, "score_mod", f"score, {_INDICES}")
        self._mask_source = _source(self._mask_mod, "mask_mod", _INDICES)

    def spellings(self, buffers: list[Any], shape: tuple[int, ...], device: Any, workload: Path) -> dict[str, str]:
        """`buffers` are the values that the mask_mod reads, and `shape` is that of the whole mask."""
        found = {}
        if self._changes_scores:
            found["score_mod"] = _saved(self._score_source, "score_mod", "--score-mod ", workload)
        if self._is_positional:
            named = self._named_mask(buffers, shape, device) if math.prod(shape) <= _MOST_MASK_ELEMENTS else None
            found["mask"] = named or "custom:" + _saved(self._mask_source, "mask_mod", "--mask custom:", workload)
        return found

    def _named_mask(self, buffers: list[Any], shape: tuple[int, ...], device: Any) -> str | None:
        from torch.nn.attention.flex_attention import create_mask

        dense = create_mask(lambda b, h, i, j: self._mask_mod(b, h, i, j, *buffers), *shape, device=device)
        spelling, rest = masks.recognise(dense, *shape[2:])
        return spelling if rest is None else None


def _source(module: Any, name: str, parameters: str) -> str | None:
    """Returns None for a function that needs more than its parameters, such as a tensor of the program."""
    graph, code = module.graph, module.graph.python_code("self")
    has_more_inputs = len(graph.find_nodes(op="placeholder")) > len(parameters.split(","))
    if has_more_inputs or graph.find_nodes(op="get_attr") or not code.globals.keys() <= _IMPORTED:
        return None
    return _FILE.format(name=name, traced="\n" + code.src.strip(), parameters=parameters)


def _saved(source: str | None, name: str, option: str, workload: Path) -> str:
    if source is None:
        raise Inexpressible(f"its {name} reads the program's own values. Compare it with {option}FILE.py:NAME")
    path = workload.with_name(f"{name}_{hashlib.sha256(source.encode()).hexdigest()[:8]}.py")
    path.write_text(source)
    return f"{path}:{name}"
