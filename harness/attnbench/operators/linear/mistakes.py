"""The usual mistakes in linear attention. Each computes the results that a kernel with that mistake would give."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from attnbench.operators.linear.case import LOWEST_GATE, LinearCase
from attnbench.operators.linear.chunk import EXACT, Arithmetic
from attnbench.operators.linear.recurrence import by_request, recur
from attnbench.problem.case import changed
from attnbench.problem.definitions import Tensors
from attnbench.problem.properties import default_scale
from attnbench.reference.arrays import Arrays
from attnbench.reference.location import TILE_SIZES

Imitation = tuple[str, Callable[[], Tensors]]  # the cause, and its results
_TRANSPOSED = 'the state is transposed; CONVENTIONS needs "state_vk" if, and only if, the library holds it so'
_NOT_A_LOGARITHM = 'g is taken for the decay, but is its logarithm; add "gate_decay" to CONVENTIONS, or use exp(g)'
_RAW_GATE = 'g is taken for a raw gate, and goes through softplus; add "gate_softplus" to CONVENTIONS'
_RAW_BETA = 'beta is taken for a logit, and goes through a sigmoid; add "beta_logit" to CONVENTIONS'


class LinearMistakes:
    def __init__(self, arrays: Arrays, case: LinearCase, inputs: Tensors) -> None:
        self._arrays, self._case = arrays, changed(case, phase="fwd")
        self._inputs = {name: x for name, x in inputs.items() if name != "dout"}

    def __iter__(self) -> Iterator[Imitation]:
        case = self._case
        yield from self.of_the_gate()
        if case.has_beta:
            yield from self._of_the_delta_rule()
        if case.state:
            yield from self._of_the_state()
        yield "the scale is left out", lambda: self._run(changed(case, scale=1.0))
        yield "the scale is applied twice", lambda: self._run(changed(case, scale=case.scale**2))
        usual = changed(case, scale=default_scale(case.head_dim))
        yield "the default scale is used in place of the case's", lambda: self._run(usual)
        early = Arithmetic(output_precedes_update=True)
        yield "the result is read before the token's own update", lambda: self._run(arithmetic=early)
        if 1 < case.qk_heads < case.heads:
            yield "heads are mapped round-robin (h % qk_heads), and not in groups", self._round_robin
        if case.packed and not case.state:
            yield "the state leaks from each request into the next", lambda: self._run(changed(case, requests=None))
        for size in (size for size in TILE_SIZES if size < max(case.q_lens)):
            yield f"the state is lost at the edge of each chunk of {size} tokens", self._losing_the_state(size)

    def of_the_gate(self) -> Iterator[Imitation]:
        xp, case, g = self._arrays.xp, self._case, self._inputs["g"]
        yield "the gate is ignored", lambda: self._run(g=g * 0)
        yield _NOT_A_LOGARITHM, lambda: self._each_request(self._multiplying_by_g)
        yield "the gate is exponentiated twice", lambda: self._run(g=xp.exp(g))
        yield _RAW_GATE, lambda: self._run(g=-xp.log1p(xp.exp(g)))
        yield "the decay is 2 ** g, and not exp(g)", lambda: self._run(g=g * math.log(2))
        late = "the gate is applied after the update"
        yield late, lambda: self._each_request(lambda case, batch: self._decaying_late(case, batch, True))
        yield late, lambda: self._each_request(lambda case, batch: self._decaying_late(case, batch, False))
        if case.qk_heads > 1:
            yield "all heads use the first one's gate", lambda: self._run(g=g[:, [0] * case.heads])
        if case.group > 1:
            first = self._arrays.arange(0, case.heads) // case.group * case.group
            yield "the heads of a group all use the first one's gate", lambda: self._run(g=g[:, first])
        if case.has_channel_gates:
            yield "the gates of a head's channels are averaged", lambda: self._run(g=g.mean(-1)[..., None])
            yield "the first channel's gate is used for all channels", lambda: self._run(g=g[..., :1])

    def _of_the_delta_rule(self) -> Iterator[Imitation]:
        beta = self._inputs["beta"]
        ones, weighted = self._arrays.xp.ones_like(beta), beta * self._inputs["v"]
        yield "beta is ignored", lambda: self._run(beta=ones)
        yield _RAW_BETA, lambda: self._run(beta=1 / (1 + self._arrays.xp.exp(-beta)))
        yield "beta is applied to v, and not to what the state holds", lambda: self._run(beta=ones, v=weighted)
        yield "what the state holds for the key is not subtracted", lambda: self._run(beta=None, v=weighted)
        stale = Arithmetic(delta_reads_undecayed_state=True)
        yield "the update reads the state before the gate is applied", lambda: self._run(arithmetic=stale)

    def _of_the_state(self) -> Iterator[Imitation]:
        state = self._inputs["state"]
        yield "the given state is ignored", lambda: self._run(state=state * 0)
        if len(state) > 1:
            yield "every sequence starts from the first one's state", lambda: self._run(state=state[[0] * len(state)])
        yield "the given state is returned, and not the final one", lambda: self._run() | {"final_state": state}
        if self._case.head_dim == self._case.value_dim:
            transposed = state.swapaxes(2, 3)
            yield _TRANSPOSED, lambda: _with_state_transposed(self._run(state=transposed))
            yield "the given state is read transposed", lambda: self._run(state=transposed)
            yield "the final state is transposed", lambda: _with_state_transposed(self._run())

    def _run(self, case: LinearCase | None = None, arithmetic: Arithmetic = EXACT, **others: Any) -> Tensors:
        inputs = {name: x for name, x in (self._inputs | others).items() if x is not None}
        return recur(self._arrays, case or self._case, inputs, arithmetic)

    def _each_request(self, function: Callable[[LinearCase, Tensors], Tensors]) -> Tensors:
        dense = changed(self._case, requests=None)
        return by_request(self._arrays, self._case, self._inputs, lambda batch: function(dense, batch))

    def _round_robin(self) -> Tensors:
        case = self._case
        heads = self._arrays.arange(0, case.heads) % case.qk_heads
        return self._run(changed(case, qk_heads=case.heads), **{x: self._inputs[x][:, heads] for x in "qk"})

    def _losing_the_state(self, size: int) -> Callable[[], Tensors]:
        def results(case: LinearCase, batch: Tensors) -> Tensors:
            g = batch["g"] + 0
            g[:, :, size::size] = LOWEST_GATE
            return self._run(case, **batch | {"g": g})

        return lambda: self._each_request(results)

    def _multiplying_by_g(self, case: LinearCase, batch: Tensors) -> Tensors:
        """The factor is negative, which is the same as a positive one on values whose signs alternate."""
        signs = (self._arrays.arange(0, batch["g"].shape[2]) % 2 * 2 - 1)[:, None]
        g = self._arrays.xp.log(-batch["g"]).clip(LOWEST_GATE, None)
        found = self._run(case, **batch | {"g": g, "v": batch["v"] * signs})
        return {name: x * (signs if name == "out" else signs[-1]) for name, x in found.items()}

    def _decaying_late(self, case: LinearCase, batch: Tensors, before_the_result: bool) -> Tensors:
        """Each gate then acts at the next token."""
        xp, g = self._arrays.xp, batch["g"]
        late = {"g": xp.concatenate([g[:, :, :1] * 0, g[:, :, :-1]], 2)}
        if before_the_result:
            heads = self._arrays.arange(0, case.heads) // case.group
            late |= {"q": batch["q"][:, heads] * xp.exp(g), "k": batch["k"][:, heads]}
            case = changed(case, qk_heads=case.heads)
        found = self._run(case, **batch | late)
        return {name: x if name == "out" else x * xp.exp(g[:, :, -1, :, None]) for name, x in found.items()}


def _with_state_transposed(results: Tensors) -> Tensors:
    return results | {"final_state": results["final_state"].swapaxes(2, 3)}
