"""Judges a model's attention calls against float64, for `register` and for `attnbench model`.

A model's logits cannot be judged in their place, because two right kernels differ by about 3% there in bfloat16.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from attnbench.errors import Limit, Unsupported, WrongResult
from attnbench.integrations.calls import AttentionCall
from attnbench.integrations.isolation import PluginSettings, unobserved
from attnbench.judge.check import Check
from attnbench.operators.registry import PROPERTIES
from attnbench.operators.softmax.inputs.drawing import integer_inputs
from attnbench.operators.softmax.inputs.sets import input_set, input_sets
from attnbench.operators.softmax.tensors import DOUT, OUT
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import inputs_of
from attnbench.reference.arrays import TorchArrays
from attnbench.reference.input_set import InputSet
from attnbench.runtime.frameworks.torch import seeding

Attend = Callable[[Tensors], Any]  # from tensors like those of an `AttentionCall` to the result, in BHSD

_VARYING = ("batch", "seq", "kv_seq", "mask", "top_k")
_WEIGHTS = ("bias", "sinks")
_SQUEEZED = ("sinks", "indices")  # the reference gives them four axes
_ORDINARY_SETS = ("random", "edges")  # they have usual logits, and suit any bias and sinks
_SAMPLED_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}
_LARGEST_TILE = 128  # of a kernel, in tokens


def kinds_of(call: AttentionCall) -> set[object]:
    """A call is judged if any of its kinds is new.

    Kernels choose their code by the features of a call, by its size, and by whether its lengths fill whole tiles.
    Sizes count in powers of two, so a `generate()` of n tokens is judged about log2(n) + 6 times.
    """
    case = call.case
    features = (
        *(value for name, value in vars(case).items() if name in PROPERTIES and name not in _VARYING),
        *(case.batch > 1, case.seq > 1, case.kv_seq > case.seq, case.top_k and case.top_k < case.kv_seq),
        str(case.mask) if case.mask.kind == "window" else case.mask.kind,
        call.bias_holds_mask,
        *((x.device, x.is_contiguous()) for x in call.tensors.values()),
    )
    sizes = [(size - 1).bit_length() for size in (case.batch, case.seq, case.kv_seq)]
    tiles = [max(4, math.gcd(length, _LARGEST_TILE)) for length in (case.seq, case.kv_seq)]
    return {(features, "sizes", *sizes), (features, "tiles", *tiles)}


class CallJudge:
    """Judges the first call of each kind: on the model's own values, which can hide a fault, then on input sets."""

    def __init__(self, seed: int = 0, samples_large_calls: bool = True, stresses: bool = True) -> None:
        """Without `stresses`, it leaves out the input sets that have extreme values."""
        self._seed, self._samples_large_calls, self._stresses = seed, samples_large_calls, stresses
        self._passed: set[object] = set()
        self.mean_error = 0.0  # the largest among the calls, on the model's own values

    def is_new(self, call: AttentionCall) -> bool:
        return not kinds_of(call) <= self._passed

    def forget(self) -> None:
        """Makes the next call of every kind be judged again."""
        self._passed.clear()

    def check(self, call: AttentionCall, attend: Attend, takes_weights: bool = True) -> None:
        """Raises `WrongResult` if `attend` is wrong. Without `takes_weights`, it keeps the model's bias and sinks."""
        if not self.is_new(call):
            return
        device = call.tensors["q"].device
        with unobserved(device), PluginSettings().applied(), torch.set_grad_enabled(False):
            arrays = TorchArrays(str(device))
            arrays.tile_elements = _SAMPLED_SCORES[device.type] // 8  # the model needs most of the memory
            check = Check(
                list(self._input_sets(arrays, call, takes_weights)), _ModelKernel(call, attend, takes_weights)
            )
            check.run(repeats=False)
        self.mean_error = max(self.mean_error, check.verdicts[0].mean_error)
        self._passed |= kinds_of(call)

    def _input_sets(self, arrays: TorchArrays, call: AttentionCall, takes_weights: bool) -> Iterator[InputSet]:
        case, own = call.case, {name: x.detach() for name, x in call.tensors.items()}
        most_scores = _SAMPLED_SCORES[call.tensors["q"].device.type] if self._samples_large_calls else math.inf
        if case.bias:
            own["bias"] = own["bias"].expand(-1, case.heads, -1, -1)
        if case.sinks:
            own["sinks"] = own["sinks"].float().view(1, -1, 1, 1)
        if case.dropout:
            own |= integer_inputs(arrays, case)
        if case.top_k:
            own["indices"] = own["indices"][:, None]
        if case.needs_gradients:
            arrays.seed(self._seed)
            own[DOUT.name] = arrays.normal(DOUT.shape(case), case.dtype)
        # A step that has overflowed, as happens under a loss scaler, has no right answer.
        is_finite = all(x.isfinite().all() for x in call.tensors.values())
        if is_finite:
            given = input_set("file", arrays, case, self._seed, most_scores)
            yield replace(given, phrase="the model's values", draw=lambda: own)
        weights = {name: own[name] for name in _WEIGHTS if name in own}
        for drawn in input_sets(arrays, case, self._seed, most_scores):
            is_ordinary = drawn.name in _ORDINARY_SETS
            if weights and is_ordinary and (is_finite or not takes_weights):
                yield _with_weights(drawn, weights)
            if (takes_weights or not weights) and (self._stresses or is_ordinary):
                yield drawn


def _with_weights(drawn: InputSet, weights: Tensors) -> InputSet:
    return replace(drawn, draw=lambda: drawn.draw() | weights)


class _ModelKernel:
    def __init__(self, call: AttentionCall, attend: Attend, takes_weights: bool) -> None:
        self._call, self._attend, self._takes_weights = call, attend, takes_weights

    def call(self, inputs: Tensors, poison: float = 0) -> Tensors:
        self._last = _outputs(self._call, self._attend, inputs, self._takes_weights)
        return {name: x.clone() for name, x in self._last.items()}  # it may return the same buffer every time

    def outputs_again(self) -> Tensors:
        return self._last


def _outputs(call: AttentionCall, attend: Attend, inputs: Tensors, takes_weights: bool) -> Tensors:
    """Runs the kernel on copies that have the strides of the model's tensors, so that the same code runs."""
    case = call.case
    leaves = {name: _laid_out_like(call.tensors[name]).copy_(inputs[name]) for name in "qkv"}
    if takes_weights:
        leaves |= {name: inputs[name].clone() for name in _WEIGHTS if name in inputs}
    if case.top_k:
        leaves["indices"] = inputs["indices"].clone()
    trained = {one.name: one.gradient for one in inputs_of(case) if one.gradient and one.name in leaves}
    if case.dropout:
        seeding(inputs["seed"])()
    with torch.set_grad_enabled(case.needs_gradients):
        for name in trained if case.needs_gradients else ():
            leaves[name].requires_grad_()
        out = attend({name: x.view(call.tensors[name].shape) if name in _SQUEEZED else x for name, x in leaves.items()})
    wanted = (OUT.shape(case), leaves["q"].dtype, leaves["q"].device)
    if (found := (tuple(out.shape), out.dtype, out.device)) != wanted:
        raise WrongResult("out is {} (as BHSD) in {} on {}, and should be {} in {} on {}".format(*found, *wanted))
    if not all(torch.equal(leaf, inputs[name]) for name, leaf in leaves.items()):
        raise WrongResult("it changes its inputs; work on a copy")
    if not case.needs_gradients:
        return {OUT.name: out}
    if not out.requires_grad:
        raise Unsupported(f"{Limit.PLUGIN}: its result records no gradient. For inference, use torch.no_grad()")
    dout = as_models_give_it(inputs[DOUT.name])
    gradients = torch.autograd.grad(out, [leaves[name] for name in trained], dout, materialize_grads=True)
    return {OUT.name: out.detach()} | {one.name: x for one, x in zip(trained.values(), gradients, strict=True)}


def as_models_give_it(dout: Any) -> Any:
    """Returns a BHSD view of BSHD memory.

    SDPA keeps cuDNN's backward graph for a shape whatever the strides of dout are. If the check and the model gave
    different ones, whichever came second would get wrong gradients.
    """
    return None if dout is None else dout.transpose(1, 2).contiguous().transpose(1, 2)


def _laid_out_like(x: Any) -> Any:
    return torch.empty_like(x) if 0 in x.stride() else x.new_empty_strided(x.shape, x.stride())
