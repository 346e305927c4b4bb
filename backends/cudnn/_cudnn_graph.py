"""Describing attention to cuDNN's graph interface, and running it on torch tensors in BSHD."""

import functools
import os
from typing import Any

import torch

import attnbench
from _cudnn_choice import reports_amax_s
from attnbench.kit import Segments, offsets, require_fp8_result

# Otherwise cuDNN loads the oldest CUDA runtime that it finds, such as the one that xformers needs.
os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", f"libcudart.so.{str(torch.version.cuda).partition('.')[0]}")

import cudnn as _frontend

cudnn: Any = _frontend  # mypy takes the plugin of that name for it
TOP_LEFT, BOTTOM_RIGHT = cudnn.diagonal_alignment.TOP_LEFT, cudnn.diagonal_alignment.BOTTOM_RIGHT
_handle = functools.cache(cudnn.create_handle)
_SCALE_P = 256.0  # weights reach 1, so this fills FP8's range

Tensors = dict[str, Any]


class Graphs:
    """The forward and backward graphs of a case. Each is built at its first call, when the strides are known."""

    def __init__(
        self, case: attnbench.Case, options: dict[str, Any], ragged: Segments | None, with_stats: bool
    ) -> None:
        self._with_stats = with_stats or case.needs_gradients
        self._case, self._ragged, self._built = case, ragged, _built_for(case)
        options = _in_fp8(case, options) if case.dtype == "fp8" else options
        self._tables = {name: value for name, value in options.items() if isinstance(value, torch.Tensor)}
        self._options = {name: value for name, value in options.items() if name not in self._tables}
        # cuDNN does not write the elements that belong to no (query, key) pair.
        has_gaps = "seq_len_kv" in options and (not ragged or case.q_lens != case.kv_lens)
        self._gradient_like = torch.zeros_like if has_gaps else torch.empty_like

    def forward(self, q: Any, k: Any, v: Any, bias: Any, sinks: Any, seed: Any) -> tuple[Any, Any]:
        case, stats = self._case, None
        outputs = {"o": q.new_empty(*q.shape[:3], case.value_dim)}
        if self._with_stats:  # in BHS, unless the batch is ragged
            stats = q.new_empty(q.shape[0], case.heads, q.shape[1], 1, dtype=torch.float32).transpose(1, 2)
            outputs["stats"] = stats = stats.new_empty(stats.shape) if self._ragged else stats
        others = {"bias": bias, "sink_token": sinks, "seed": seed}
        operation = "sdpa_fp8" if case.dtype == "fp8" else "sdpa"
        self._execute(operation, {"q": q, "k": k, "v": v}, outputs, others, generate_stats=stats is not None)
        return _dequantised()(outputs["o"], case.v_scale) if case.dtype == "fp8" else outputs["o"], stats

    def backward(
        self, q: Any, k: Any, v: Any, bias: Any, sinks: Any, seed: Any, out: Any, stats: Any, dout: Any
    ) -> tuple[Any, ...]:
        inputs = {"q": q, "k": k, "v": v, "o": out, "stats": stats, "dO": dout}
        if self._ragged and not all(inputs[name].is_contiguous() for name in "qkv"):
            # Given views of a fused projection, its ragged backward pass leaves rows of dq unwritten.
            attnbench.note(detail="inputs copied")
            inputs |= {name: inputs[name].contiguous() for name in "qkv"}
        order = torch.contiguous_format if self._ragged else torch.preserve_format
        outputs = {name: self._gradient_like(inputs[name], memory_format=order) for name in "qkv"}
        totals = {"max_total_seq_len_q": q.shape[:2].numel(), "max_total_seq_len_kv": k.shape[:2].numel()}
        dbias = bias.new_zeros(bias.shape) if self._case.bias_gradient else None
        dsinks = None if sinks is None else torch.zeros_like(sinks)
        others = {"bias": bias, "sink_token": sinks, "seed": seed, "dBias": dbias, "dSink_token": dsinks}
        self._execute("sdpa_backward", inputs, outputs, others, **(totals if self._ragged else {}))
        return *outputs.values(), dbias, dsinks, None

    def _execute(self, operation: str, inputs: Tensors, outputs: Tensors, others: Tensors, **more: Any) -> None:
        """`inputs` and `outputs` have a sequence axis. `others` are described as they are, unless None."""
        tables = self._tables | {name: x.detach() for name, x in others.items() if x is not None}
        inputs = {name: _token_major(x) if self._is_ragged(name) else x for name, x in inputs.items()}
        # A graph holds its tensors' strides, and in a model those can differ between calls of one case.
        if (key := (operation, *(x.stride() for x in inputs.values()))) not in self._built:
            self._built[key] = self._build(operation, inputs, outputs, tables, more)
        graph, nodes, fixed, scratch_bytes = self._built[key]
        named = (*inputs.items(), *outputs.items())
        views = (x.flatten(0, 1) if self._is_ragged(name) else x.transpose(1, 2) for name, x in named)
        scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device="cuda")
        cudnn.set_stream(handle=_handle(), stream=torch.cuda.current_stream().cuda_stream)
        bound = dict(zip(nodes, (*tables.values(), *views), strict=True))
        graph.execute(bound | fixed, scratch, handle=_handle())

    def _is_ragged(self, name: str) -> bool:
        return bool(self._ragged) and not (self._case.page_size and name in ("k", "v"))

    def _build(self, operation: str, inputs: Tensors, outputs: Tensors, tables: Tensors, more: dict[str, Any]) -> Any:
        single = cudnn.data_type.FLOAT
        graph = cudnn.pygraph(
            io_data_type=inputs["q"].dtype, intermediate_data_type=single, compute_data_type=single, handle=_handle()
        )
        fixed = {}

        def describe(node: Any, name: str, x: Any) -> Any:
            size, stride = list(x.transpose(1, 2).shape), list(x.transpose(1, 2).stride())
            # A ragged tensor is a batch of the segments, each as long as the longest. Its offsets count elements.
            if self._ragged and self._is_ragged(name):
                token = size[1] * size[3] if x.is_contiguous() else x.flatten(0, 1).stride(0)
                lens = self._ragged.kv_lens if name in ("k", "v") else self._ragged.q_lens
                # With a maximum length of 1, cuDNN puts the log-sum-exp of GQA heads in the wrong places.
                longest = max(*lens, 2 if "stats" in inputs | outputs else 1)
                size, stride = [len(lens), size[1], longest, size[3]], [longest * token, size[3], token, 1]
                starts = torch.tensor(offsets(lens), device="cuda").view(-1, 1, 1, 1) * token
                fixed[table := graph.tensor_like(starts)] = starts
                node.set_ragged_offset(table)
            return node.set_dim(size).set_stride(stride).set_data_type(x.dtype)

        nodes = {name: graph.tensor_like(x) for name, x in tables.items()}
        nodes |= {name: describe(graph.tensor_like(x.detach()), name, x) for name, x in inputs.items()}
        arguments = nodes | self._options | more
        if self._case.dropout:  # each call draws a seed, so the generator's offset can stay 0
            zero = torch.zeros_like(tables["seed"])
            fixed[offset := graph.tensor_like(zero)] = zero
            arguments["dropout"] = self._case.dropout, arguments.pop("seed"), offset
        results = getattr(graph, operation)(**arguments)
        written = [describe(node.set_output(True), *pair) for node, pair in zip(results, outputs.items(), strict=False)]
        if operation == "sdpa_fp8":  # Amax_S and Amax_O, the largest weight and result
            for largest, is_output in zip(
                results[2:], (reports_amax_s(torch.cuda.get_device_capability()), True), strict=True
            ):
                largest.set_output(is_output).set_dim([1] * 4).set_stride([1] * 4).set_data_type(single)
                fixed |= {largest: torch.zeros(1, 1, 1, 1, device="cuda")} if is_output else {}
        try:
            graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        except cudnn.cudnnGraphNotSupportedError as error:
            raise attnbench.Unsupported(f"library limit: {error}") from None
        return graph, [*nodes.values(), *written], fixed, max(1, graph.get_workspace_size())


class Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, graphs: Graphs, *inputs: Any) -> tuple[Any, Any]:
        out, stats = graphs.forward(*inputs)
        ctx.graphs = graphs
        ctx.save_for_backward(*inputs, out, stats)
        ctx.set_materialize_grads(False)
        return out, stats

    @staticmethod
    def backward(ctx: Any, dout: Any, _: Any) -> tuple[Any, ...]:
        return None, *ctx.graphs.backward(*ctx.saved_tensors, dout)


def _token_major(x: Any) -> Any:
    """Ragged offsets need evenly spaced, aligned tokens whose heads lie together, as in a fused QKV projection."""
    if x.is_contiguous():
        return x
    is_even = 1 in x.shape[:2] or x.stride(0) == x.shape[1] * x.stride(1)
    if is_even and x[0, 0].is_contiguous() and (x.flatten(0, 1).stride(0) * x.itemsize) % 16 == x.data_ptr() % 16 == 0:
        return x
    attnbench.note(detail="inputs copied")
    return x.contiguous()


def _in_fp8(case: attnbench.Case, options: dict[str, Any]) -> dict[str, Any]:
    """The result is a weighted mean of v, so it never overflows v's scale."""
    require_fp8_result(case)
    attnbench.note(detail="FP8 result, converted")
    scales = {"descale_q": case.q_scale, "descale_k": case.k_scale, "descale_v": case.v_scale}
    scales |= {"scale_s": _SCALE_P, "descale_s": 1 / _SCALE_P, "scale_o": 1 / case.v_scale}
    tensors = {name: torch.full((1, 1, 1, 1), value, device="cuda") for name, value in scales.items()}
    return {name.removeprefix("diagonal_band_"): value for name, value in options.items()} | tensors


@functools.cache
def _dequantised() -> Any:
    return torch.compile(lambda out, scale: out.bfloat16() * scale, dynamic=False)  # one pass, not two


@functools.lru_cache(64)
def _built_for(case: attnbench.Case) -> dict[tuple[Any, ...], Any]:
    """Caches the graphs, because building one compiles it and `prepare` is called twice."""
    return {}
