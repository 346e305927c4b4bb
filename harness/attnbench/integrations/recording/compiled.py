"""Records the attention that torch.compile turns into kernels of its own: FlexAttention, and SDPA's math kernel.

No hook sees those run. So each graph is read as it is compiled, and its attention is counted whenever the graph runs.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from attnbench.integrations.cases import Inexpressible
from attnbench.integrations.known_backends import FLEX_ATTENTION, SDPA
from attnbench.integrations.nesting import is_attending
from attnbench.integrations.observing import hidden_from_program, is_capturing, never_compiled
from attnbench.integrations.recording.flex_mods import FlexMods
from attnbench.integrations.recording.recorder import Description
from attnbench.integrations.recording.sdpa import SdpaListener, case_of_sdpa
from attnbench.integrations.recording.torch_timing import recorded
from attnbench.integrations.sdpa_arguments import SdpaArguments
from attnbench.problem.case import Case

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_LIBRARIES = ("flash_attn", "xformers")  # as their operators' names start
_IN_A_LIBRARY = "it calls flash-attn or xformers inside compiled code. Profile the program without torch.compile"
_PARTLY_FUSED = "torch.compile fused it with the code around it"

_MULTI_HEAD = torch.nn.functional.multi_head_attention_forward
_EXTRA_KEYS = ("bias_k", "add_zero_attn", "static_k", "static_v")

_listeners: list[SdpaListener] = []  # a graph outlives the recording in which it was compiled


@contextlib.contextmanager
def graphs_watched(output_graph: Any, listener: SdpaListener) -> Iterator[None]:
    original = output_graph.OutputGraph.call_user_compiler

    def compile_graph(self: Any, module: Any, *arguments: Any, **keywords: Any) -> Any:
        graph = _AttentionGraph(module)  # before the compiler changes it
        compiled = original(self, module, *arguments, **keywords)
        return _counting(graph, compiled) if graph.has_attention and not is_attending() else compiled

    before_s = _compiling_s()
    listener.recorder.compiling_s = lambda: _compiling_s() - before_s
    with contextlib.ExitStack() as stack:
        if not _listeners:
            stack.enter_context(mock.patch.object(output_graph.OutputGraph, "call_user_compiler", compile_graph))
        _listeners.append(listener)
        stack.callback(_listeners.remove, listener)
        yield


def _compiling_s() -> float:
    spent = torch._dynamo.utils.cumulative_time_spent_ns
    return sum(spent.get(phase, 0) for phase in ("entire_frame_compile", "entire_backward_compile")) / 1e9


def _counting(graph: "_AttentionGraph", compiled: Callable[..., Any]) -> Callable[..., Any]:
    @never_compiled
    def run(*inputs: Any) -> Any:
        call = functools.partial(compiled, *inputs)
        for listener in () if is_attending() else _listeners:
            call = functools.partial(graph.record, listener, inputs, call)
        return call()

    return run


class _AttentionGraph:
    def __init__(self, module: Any) -> None:
        parts = [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
        calls = [node for part in parts for node in part.graph.nodes if node.op == "call_function"]
        self._flex = [node for node in calls if node.target is torch.ops.higher_order.flex_attention]
        self._sdpa = [node for node in calls if "scaled_dot_product_attention" in str(node.target)]
        multi_head = {node: _multi_head_arguments(node) for node in calls if node.target is _MULTI_HEAD}
        self._multi_head = {node: given for node, given in multi_head.items() if not given["need_weights"]}
        self._sdpa += self._multi_head
        self._foreign = sum(str(node.target).startswith(_LIBRARIES) and _is_forward(node) for node in calls)
        self.has_attention = bool(self._flex or self._sdpa or self._foreign)
        self._inputs = {node: index for index, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        self._symbols = {  # the input, and the axis, that gives each symbolic size
            size.node.expr: (index, axis)
            for node, index in self._inputs.items()
            for axis, size in _sizes(node.meta.get("example_value"))
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
        }
        tensors = [x for node in module.graph.nodes if isinstance(x := node.meta.get("example_value"), torch.Tensor)]
        self._device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
        work = [node for node in module.graph.nodes if node.op.startswith("call_") and _makes_a_tensor(node)]
        self._is_only_flex = len(self._flex) == 1 and not work and not self._sdpa
        self._arguments = {node: (node.args, node.kwargs) for node in (*self._flex, *self._sdpa)}
        results = [tree_leaves(_example(node)) for node in (*self._flex, *self._sdpa)]
        self._frozen = {n for n, own in enumerate(results) if not any(getattr(x, "requires_grad", False) for x in own)}
        self._mods = {node: FlexMods(node) for node in self._flex}

    def record(self, listener: SdpaListener, inputs: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        def read() -> list[tuple[Description, str]]:
            found = [(self._describe(listener, node, inputs), FLEX_ATTENTION) for node in self._flex]
            if seen := listener.thread.seen:  # these called SDPA's kernels, and were recorded there
                found += [(_PARTLY_FUSED, SDPA)] * (len(self._sdpa) - seen)
            else:
                found += [(self._describe(listener, node, inputs), SDPA) for node in self._sdpa]
            return found + [(_IN_A_LIBRARY, "")] * self._foreign

        listener.has_graphs = True
        outer, listener.thread.seen = getattr(listener.thread, "seen", None), 0
        had_hidden_calls = listener.recorder.has_hidden_calls
        try:
            return recorded(listener.recorder, self._device, run, read, self._is_only_flex, self._frozen)[0]
        finally:
            listener.thread.seen = outer
            if not is_capturing(self._device):  # the replays of torch.compile's own CUDA graphs are counted here
                listener.recorder.has_hidden_calls = had_hidden_calls

    def _describe(self, listener: SdpaListener, node: Any, inputs: tuple[Any, ...]) -> Description:
        sizes = {
            symbol: inputs[index] if axis is None else inputs[index].shape[axis]
            for symbol, (index, axis) in self._symbols.items()
        }
        arguments, keywords = self._arguments[node]
        mask_inputs = arguments[8] if node in self._mods else (*arguments[3:4], keywords.get("attn_mask"))
        given = {one: inputs[self._inputs[one]] for one in mask_inputs if one in self._inputs}
        contents = [x for x in given.values() if isinstance(x, torch.Tensor)]
        read = functools.partial(self._case, node, sizes, given, listener.recorder.path)
        return listener.descriptions.get((node, *sizes.values()), contents, read, self._device.type == "cuda")

    def _case(self, node: Any, sizes: dict[Any, int], given: dict[Any, Any], workload: Path) -> Case:
        def value(one: Any) -> Any:
            """Returns the value of a graph's argument that is a mask or a number."""
            example = given[one] if one in given else _example(one)
            if isinstance(example, torch.Tensor) and one not in given:
                raise Inexpressible("its mask is computed inside compiled code. Profile it without torch.compile")
            return _evaluated(example, sizes)

        arguments, keywords = self._arguments[node]
        with hidden_from_program(), torch.autocast("cpu", enabled=False):
            if node in self._mods:
                q, k, v = (_stand_in(one, sizes, _example(arguments[0]).dtype) for one in arguments[:3])
                heads = [_evaluated(size, sizes) for size in _example(arguments[4][2]).shape[:2]]
                shape = (*heads, q.shape[2], k.shape[2])
                mods = self._mods[node].spellings(list(map(value, arguments[8])), shape, self._device, workload)
                return case_of_sdpa(SdpaArguments(q, k, v, scale=value(arguments[5])), None, **mods)
            if node in self._multi_head:
                return case_of_sdpa(_inside_multi_head(self._multi_head[node], _example(node)[0].dtype, sizes))
            call = SdpaArguments(*arguments, **keywords)
            tensors = (_stand_in(one, sizes, _example(node).dtype) for one in call[:3])
            return case_of_sdpa(SdpaArguments(*tensors, *map(value, call[3:])))


def _multi_head_arguments(node: Any) -> dict[str, Any]:
    bound = inspect.signature(_MULTI_HEAD).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _inside_multi_head(given: dict[str, Any], dtype: Any, sizes: dict[Any, int]) -> SdpaArguments:
    """Returns the call of SDPA that `nn.MultiheadAttention` makes. Its inputs are (seq, batch, width)."""
    has_mask = given["key_padding_mask"] or (given["attn_mask"] and not given["is_causal"])
    if has_mask or any(given[name] for name in _EXTRA_KEYS):
        raise Inexpressible("it is nn.MultiheadAttention with a mask or extra keys. Profile it without torch.compile")
    heads, dropout = (_evaluated(_example(given[name]), sizes) for name in ("num_heads", "dropout_p"))
    (seq, *batch, width), (kv_seq, *_) = (_stand_in(given[name], sizes, dtype).shape for name in ("query", "key"))
    q, k = (torch.empty(n, *batch or [1], heads, width // heads, dtype=dtype).movedim(0, 2) for n in (seq, kv_seq))
    return SdpaArguments(q, k, k, None, dropout if given["training"] else 0.0, given["is_causal"])


def _is_forward(node: Any) -> bool:
    return any(word in str(node.target) for word in ("forward", "fwd"))


def _makes_a_tensor(node: Any) -> bool:
    return isinstance(_example(node), torch.Tensor) and getattr(node.target, "__name__", "") != "getitem"


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, torch.fx.Node) else argument


def _sizes(example: Any) -> list[tuple[int | None, Any]]:
    is_dense = isinstance(example, torch.Tensor) and not example.is_nested
    return list(enumerate(example.shape)) if is_dense else [(None, example)]


def _evaluated(value: Any, sizes: dict[Any, int]) -> Any:
    if not isinstance(value, _SYMBOLIC):
        return value
    exact = value.node.expr.subs(sizes)
    return value.node.hint if exact.free_symbols else value.node.pytype(exact)


def _stand_in(node: Any, sizes: dict[Any, int], dtype: Any) -> Any:
    """Its memory is never touched, so the system allocates none."""
    shape, strides = ([_evaluated(n, sizes) for n in part] for part in (_example(node).shape, _example(node).stride()))
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
