"""Running tokamax's autotuner on one case."""

from collections.abc import Callable
from typing import Any

import jax
from tokamax._src import benchmarking
from tokamax._src.autotuning.api import autotune

import attnbench

# Its usual timer is CUPTI, which serves one client in a process, and attnbench's timer is that client.
benchmarking._DEFAULT_TIMING_METHOD["gpu"] = "wallclock"
_TUNED: dict[tuple[str, type], Any] = {}  # `prepare` is called twice for a case


def tuned(case: attnbench.Case, op: Any, calling: Callable[[Any], Callable[..., Any]]) -> Any:
    """Returns the op with the fastest configuration of each pass. `calling(op)` is the plugin's `run`."""
    if (key := (case.id, type(op))) not in _TUNED:

        def step(arrays: dict[str, Any], extras: dict[str, Any]) -> Any:
            def forward(arrays: dict[str, Any]) -> Any:
                result = calling(op)(**arrays, **extras)
                return result[0] if case.lse else result

            return jax.grad(lambda x: forward(x).sum())(arrays) if case.needs_gradients else forward(arrays)

        found = autotune(jax.jit(step).lower(*_inputs(case)), ignore_cache=True, progress_bar=False).data
        best = {type(bound.op): timings.fastest_config for bound, timings in found}
        if type(op) not in best:
            raise RuntimeError("tokamax's autotuner timed no configuration; the worker's log has its errors")
        backward = op.vjp.replace(config=best[type(op.vjp)]) if type(op.vjp) in best else op.vjp
        _TUNED[key] = op.replace(config=best[type(op)], vjp=backward)
    return _TUNED[key]


def _inputs(case: attnbench.Case) -> tuple[dict[str, Any], dict[str, Any]]:
    """The shapes of the inputs that have gradients, and of the others."""
    batch, seq, kv_seq = (
        (1, sum(case.q_lens), sum(case.kv_lens)) if case.packed else (case.batch, case.seq, case.kv_seq)
    )
    shapes = {
        "q": (batch, seq, case.heads, case.head_dim),
        "k": (batch, kv_seq, case.kv_heads, case.head_dim),
        "v": (batch, kv_seq, case.kv_heads, case.value_dim),
    }
    arrays = {name: jax.ShapeDtypeStruct(shape, case.dtype) for name, shape in shapes.items()}
    extras: dict[str, Any] = {"key": jax.random.key(0)} if case.dropout else {}
    if case.bias:
        bias = jax.ShapeDtypeStruct((batch if case.bias == "full" else 1, case.heads, seq, kv_seq), case.dtype)
        (arrays if case.bias_gradient else extras)["bias"] = bias
    if case.top_k:
        rows = (case.heads, -(-seq // case.top_k_block)) if case.top_k_block else (seq,)
        extras["indices"] = jax.ShapeDtypeStruct((batch, *rows, case.top_k), "int32")
    return arrays, extras
