"""The recurrence over one chunk of tokens, as matrix products in float64, and its gradients.

With G the running sum of g within the chunk, and u the value that each token really writes:

    state after token t = exp(G[t]) * (first state + sum over j <= t of (k[j] * exp(-G[j])) u[j]^T)

Both exponentials must fit float64, which the caller ensures by cutting steep chunks short.
"""

import functools
from dataclasses import dataclass
from typing import Any

from attnbench.problem.definitions import Tensors
from attnbench.reference.arrays import Arrays


@dataclass(frozen=True)
class Arithmetic:
    """The defaults are exact. The other values imitate a kernel's rounding, or a mistake."""

    mantissa_bits: int | None = None  # to which the operands of each matrix product are rounded
    delta_reads_undecayed_state: bool = False
    output_precedes_update: bool = False

    def round(self, x: Any) -> Any:
        """Veltkamp's splitting, which keeps the range of float64."""
        if self.mantissa_bits is None:
            return x
        spread = x * (2.0 ** (52 - self.mantissa_bits) + 1)
        return spread - (spread - x)


EXACT = Arithmetic()


class Chunk:
    """Its inputs are (batch, heads, tokens, columns). q is scaled already, and q and k have a head for each of v's."""

    def __init__(self, arrays: Arrays, inputs: Tensors, state: Any, arithmetic: Arithmetic) -> None:
        self._xp, self._round = xp, rounded = arrays.xp, arithmetic.round
        q, k, v, g = (inputs[name] for name in "qkvg")
        self._v, self._beta, self._first_state = v, inputs.get("beta"), rounded(state)
        self._earlier, self._so_far, levels = _triangles(arrays, v.shape[2])

        self._decay = xp.exp(g.cumsum(2))
        self._whole_decay = self._decay[:, :, -1:]
        self._queries, self._writing_keys = rounded(q * self._decay), rounded(k / self._decay)
        self._written = v
        if self._beta is not None:
            # Each u depends on the earlier ones: (I + beta * overlaps) u = beta * (v - what the first state holds).
            decay = self._decay * xp.exp(-g) if arithmetic.delta_reads_undecayed_state else self._decay
            self._reading_keys = rounded(k * decay)
            self._overlaps = xp.where(self._earlier, self._reading_keys @ _transposed(self._writing_keys), 0.0)
            self._inverse = rounded(self._inverted(arrays, self._beta * self._overlaps, levels))
            values, keys = (rounded(self._inverse @ rounded(self._beta * x)) for x in (v, self._reading_keys))
            self._written = rounded(values - keys @ self._first_state)
        seen = self._earlier if arithmetic.output_precedes_update else self._so_far
        self._scores = rounded(xp.where(seen, self._queries @ _transposed(self._writing_keys), 0.0))
        self.state = _transposed(self._whole_decay) * (state + _transposed(self._writing_keys) @ self._written)

    @property
    def out(self) -> Any:
        return self._queries @ self._first_state + self._scores @ self._written

    def backward(self, dout: Any, dstate: Any) -> tuple[Tensors, Any]:
        """Returns the gradients of the inputs and of the initial state, given those of `out` and `state`."""
        xp, rounded, written = self._xp, self._round, self._written
        dsum = _transposed(self._whole_decay) * dstate
        dwritten = _transposed(self._scores) @ dout + self._writing_keys @ rounded(dsum)
        dscores = rounded(xp.where(self._so_far, dout @ _transposed(written), 0.0))
        dqueries = dout @ _transposed(self._first_state) + dscores @ self._writing_keys
        dwriting = _transposed(dscores) @ self._queries + written @ _transposed(rounded(dsum))
        dfirst = dsum + _transposed(self._queries) @ dout
        found, dk, dsums = {"dq": dqueries * self._decay, "dv": dwritten}, 0.0, self._queries * dqueries
        if self._beta is not None:
            solved = _transposed(self._inverse) @ rounded(dwritten)
            missing = self._v - self._reading_keys @ self._first_state - rounded(self._overlaps) @ written
            found["dbeta"] = (solved * missing).sum(-1)[..., None]
            found["dv"] = dv = rounded(self._beta * solved)
            doverlaps = rounded(xp.where(self._earlier, -dv @ _transposed(written), 0.0))
            dreading = doverlaps @ self._writing_keys - dv @ _transposed(self._first_state)
            dwriting = dwriting + _transposed(doverlaps) @ self._reading_keys
            dfirst = dfirst - _transposed(self._reading_keys) @ dv
            dk, dsums = dreading * self._decay, dsums + self._reading_keys * dreading
        dsums = dsums - self._writing_keys * dwriting
        dsums[:, :, -1] += (dstate * self.state).sum(-1)
        if self._decay.shape[-1] == 1:
            dsums = dsums.sum(-1)[..., None]
        dg = dsums.sum(2)[:, :, None] - dsums.cumsum(2) + dsums  # each g is in the running sums from its token on
        return found | {"dk": dk + dwriting / self._decay, "dg": dg}, dfirst

    def _inverted(self, arrays: Arrays, lower: Any, levels: list[Any]) -> Any:
        """The inverse of I + lower, from diagonal blocks that double in size. A power series would cancel badly."""
        inverse = arrays.cast(self._so_far & ~self._earlier, "float64")
        for level in levels:
            inverse = inverse - inverse @ (lower * level) @ inverse
        return inverse


def _transposed(x: Any) -> Any:
    return x.swapaxes(-1, -2)


@functools.lru_cache(128)
def _triangles(arrays: Arrays, size: int) -> tuple[Any, Any, list[Any]]:
    """Masks of j < i and of j <= i, and for each level, of the blocks that join two diagonal blocks into one."""
    j = arrays.arange(0, size)
    i = j[:, None]
    return j < i, j <= i, [(i ^ j) >> level == 1 for level in range((size - 1).bit_length())]
