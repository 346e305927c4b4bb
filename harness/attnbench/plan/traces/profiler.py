"""The calls of SDPA in a trace of the PyTorch profiler."""

import collections
import re
from dataclasses import dataclass
from typing import IO, Any

from attnbench.errors import InputError
from attnbench.integrations.cases import Inexpressible, case_of, dense_values, top_left
from attnbench.integrations.known_backends import SDPA, SDPA_WITH_MASK
from attnbench.operators.families import representatives
from attnbench.operators.grid import expand, overridden
from attnbench.plan.traces.events import events_in
from attnbench.plan.workload import CountedCase
from attnbench.problem.case import Case, essentials
from attnbench.problem.definitions import Grid
from attnbench.results.wording import count_of

_SDPA, _SOFTMAX = "aten::scaled_dot_product_attention", "aten::_safe_softmax"
_FLASH = "aten::_scaled_dot_product_flash_attention"
# Where each operator has its mask, dropout, is_causal and scale. The kernels are what compiled code calls.
_ARGUMENTS = {
    _SDPA: (3, 4, 5, 6),
    _FLASH: (None, 3, 4, 6),
    f"{_FLASH}_for_cpu": (5, 3, 4, 6),
    "aten::_scaled_dot_product_efficient_attention": (3, 5, 6, 7),
    "aten::_scaled_dot_product_cudnn_attention": (3, 5, 6, 8),
}
_DTYPES = {"float": "float32", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
_OTHER_ATTENTION = re.compile(r"flex_attention|FlashAttn\w*Func$|^flash_attn\w*::|^xformers\w*::|_native_multi_head")
_FUSED_NODE = re.compile(r"ScaledDotProduct\w+Backward0")
_ASSUMED = "A trace lacks the contents of masks, so in {} the mask tensor is taken to be {}. Correct that with --mask."


@dataclass
class _TracedCall:
    name: str
    end: float
    arguments: dict[str, Any]
    backward: object = None  # what identifies the event of its backward pass
    node: object = None  # autograd's sequence number at its kernel, which compiled code lacks
    is_trained: bool = False


def read_profiler_trace(file: IO[str], overrides: Grid, most_bytes: int) -> tuple[list[CountedCase], list[str]]:
    """Returns the cases, and remarks on what was assumed or left out."""
    try:
        calls, others = _calls_in(file, most_bytes)
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError("an event lacks a field that the profiler writes. Give the file as it was exported.") from None
    if calls and not any(call.arguments.get("Input Dims") for call in calls):
        raise InputError("its attention calls have no shapes. Profile again with record_shapes=True.")
    counts: collections.Counter[Case] = collections.Counter()
    by_backend: collections.Counter[tuple[Case, str]] = collections.Counter()
    said: collections.Counter[tuple[str, str]] = collections.Counter()
    for call in calls:
        try:
            values, assumed = _values(call)
            counts[case := case_of(**values, phase="fwdbwd" if call.is_trained else "fwd")] += 1
            by_backend[case, SDPA_WITH_MASK if assumed and not case.bias else SDPA] += 1
            said.update([(_ASSUMED, assumed)] if assumed else [])
        except Inexpressible as error:
            said["Left out {}: {}.", str(error).rstrip(".")] += 1
        except (KeyError, IndexError, TypeError, ValueError, ZeroDivisionError):
            said["Left out {}: {}.", "the trace lacks its arguments. Profile with PyTorch 2.4 or later"] += 1
    remarks = [text.format(count_of(count, "call"), what) for (text, what), count in said.items()]
    remarks += [
        f"Left out {count_of(n, 'event')} of {name}. `attnbench profile` reads those." for name, n in others.items()
    ]
    if not counts:
        advice = "Attention from a matmul and a softmax does not show. Use SDPA, and profile with CPU activities."
        raise InputError(" ".join(["it has no call of SDPA that attnbench supports.", *(remarks or [advice])]))
    chosen = representatives(counts)
    shapes = collections.Counter(chosen.values())
    calls_of: collections.Counter[tuple[Case, str]] = collections.Counter()
    for (case, backend), count in by_backend.items():
        calls_of[chosen[case], backend] += count
    entries = [
        CountedCase(varied, count, shapes[case], program_backend=None if overrides else backend)
        for (case, backend), count in calls_of.items()
        for varied in expand(
            [overridden({name: [one] for name, one in essentials(case).items()}, overrides)], case.dtype
        )
    ]
    return entries, [f"{count_of(counts.total(), 'call')} of SDPA, with {count_of(len(counts), 'shape')}.", *remarks]


def _calls_in(file: IO[str], most_bytes: int) -> tuple[list[_TracedCall], collections.Counter[str]]:
    """Returns the outermost calls, and the events of other kinds of attention by name."""
    forward, backward, others = [], collections.Counter[object](), collections.Counter[str]()
    nodes = set()  # the sequence numbers of the fused kernels' backward passes
    for event in events_in(file, most_bytes):
        if event.get("cat") != "cpu_op":
            continue
        name, arguments = event["name"], event.get("args", {})
        if name in _ARGUMENTS or name == _SOFTMAX:
            start = float(event["ts"])
            forward.append((str(event["pid"]), str(event["tid"]), start, start + event["dur"], name, arguments))
        elif name.removesuffix("_backward") in _ARGUMENTS:
            backward[_tensors(arguments, 1)] += 1
        elif _FUSED_NODE.fullmatch(name):
            nodes.add(arguments.get("Sequence number", ""))
        elif name == "SafeSoftmaxBackward0":
            backward[arguments.get("Sequence number", "")] += 1
        elif _OTHER_ATTENTION.search(name) and "backward" not in name.lower():
            others[name[:80]] += 1
    calls: list[_TracedCall] = []
    thread = None
    for pid, tid, start, end, name, arguments in sorted(forward, key=lambda event: (*event[:3], -event[3])):
        is_nested = thread == (pid, tid) and start < calls[-1].end
        if not is_nested and name == _SOFTMAX:
            continue
        if not is_nested:
            thread = (pid, tid)
            calls.append(_TracedCall(name, end, arguments))
        if name == _SDPA:  # under autocast it calls itself, with the tensors that count
            calls[-1].arguments = arguments
        elif name == _SOFTMAX:  # the math kernel
            calls[-1].backward = arguments.get("Sequence number")
        else:
            calls[-1].backward, calls[-1].node = _tensors(arguments, 0), arguments.get("Sequence number")
    _mark_trained(calls, backward, nodes)
    return calls, others


def _tensors(arguments: dict[str, Any], first: int) -> str:
    """The shapes and dtypes of q, k and v, which a kernel and its backward kernel share."""
    return str([arguments.get(name, [])[first : first + 3] for name in ("Input Dims", "Input type")])


def _mark_trained(calls: list[_TracedCall], backward: collections.Counter[object], nodes: set[object]) -> None:
    """Gives each backward pass to the call whose node it ran, or else to one with the same tensors.

    A call that records no node shows the number of the next node, so of two calls with one number, the later has it.
    """
    owners = {call.node: call for call in calls if call.node in nodes}
    for call in sorted(calls, key=lambda call: (owners.get(call.node) is not call, call.node is not None)):
        call.is_trained = backward[call.backward] > 0
        backward[call.backward] -= call.is_trained


def _values(call: _TracedCall) -> tuple[dict[str, Any], str | None]:
    """Returns the case's properties, and what its mask tensor was taken to be."""
    mask_at, *scalars_at = _ARGUMENTS[call.name]
    dims, types, scalars = (call.arguments[name] for name in ("Input Dims", "Input type", "Concrete Inputs"))
    dropout, is_causal, scale = (scalars[at or 0] for at in scalars_at)
    if types[0] not in _DTYPES or not all(len(shape) in (3, 4) for shape in dims[:3]):
        raise Inexpressible(f"its q is {types[0]} with the shape {dims[0]}, and no case has such a q")
    strides = [[0, *own][-4:] for own in call.arguments.get("Input Strides", [])[:3]]
    values = dense_values([[1, *shape][-4:] for shape in dims[:3]], strides)
    values |= {"dtype": _DTYPES[types[0]], "dropout": float(dropout or 0), "scale": float(scale) if scale else None}
    seq, kv_seq = values["seq"], values["kv_seq"]
    if is_causal == "True":  # only the GPU's flash kernel aligns it with the last key
        return values | {"mask": "causal" if call.name == _FLASH else top_left(seq, kv_seq)}, None
    if mask_at is None or not dims[mask_at]:
        return values, None
    mask_batch, mask_heads, mask_seq, _ = [1, 1, 1, *dims[mask_at]][-4:]
    mask_strides = [0, 0, 0, *call.arguments.get("Input Strides", [[]] * len(dims))[mask_at]][-4:]
    # Before a kernel gets a mask, SDPA may expand it over the heads.
    if types[mask_at] != "bool" and mask_heads > 1 and (call.name == _SDPA or mask_strides[1]):
        return values | {"bias": "full" if mask_batch > 1 else "heads"}, "a bias, as it differs between heads"
    if 1 < mask_seq <= kv_seq:
        return values | {"mask": "causal"}, "causal, as it has a row for each query"
    return values, "padding that hides nothing"
