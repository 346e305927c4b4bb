"""A case's score_mod on a whole score matrix."""

from typing import Any

from attnbench.kit.dense import index_arrays
from attnbench.problem.case import Case
from attnbench.runtime.authoring import note


def modified_scores(case: Case, scores: Any) -> Any:
    """Returns `case.score_mod` applied to the scaled scores of a dense batch, which are (batch, heads, seq, kv_seq).

    The scores are of the plugin's framework, and should be float32, as in FlexAttention. Gradients flow through it.
    """
    indices = index_arrays(case)
    if type(scores).__module__ == "numpy":
        return case.score_mod.value_and_slope(scores, *indices)[0]
    if type(scores).__module__.startswith("jax"):
        return _in_jax(case.score_mod, scores, indices)
    return case.score_mod.on_tensors(scores, *indices)


def _in_jax(mod: Any, scores: Any, indices: list[Any]) -> Any:
    """JAX traces a mod that has only operators. Any other runs in torch, through a callback to the host."""
    import jax
    import numpy as np

    try:
        return jax.numpy.broadcast_to(mod(scores, *indices), scores.shape).astype(scores.dtype)
    except (TypeError, AttributeError, IndexError, ValueError, RuntimeError):
        note(warning="JAX cannot trace this score_mod, so each call waits while torch runs it on the host")

    def value_and_slope(*given: Any) -> Any:
        shapes = (jax.ShapeDtypeStruct(scores.shape, scores.dtype),) * 2
        return jax.pure_callback(lambda *arrays: mod.value_and_slope(*map(np.array, arrays)), shapes, *given)

    def derivative(given: Any, tangents: Any) -> Any:
        value, slope = value_and_slope(*given)
        return value, slope * tangents[0]

    changed = jax.custom_jvp(lambda *given: value_and_slope(*given)[0])
    changed.defjvp(derivative)
    return changed(scores, *indices)
