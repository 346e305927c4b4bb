"""cuDNN's kernels for selected keys: DeepSeek's sparse attention by token, and block-sparse attention. In BSHD."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

import attnbench
from _cudnn_choice import require_selection
from attnbench.kit import int32, marking_empty_rows, selected_rows, selection_counts


def selecting(case: attnbench.Case) -> Callable[..., Any]:
    require_selection(case, torch.cuda.get_device_capability())
    return _by_block(case) if case.top_k_block else marking_empty_rows(case, _by_token(case))


def _by_token(case: attnbench.Case) -> Callable[..., Any]:
    rows_of, counts = selected_rows(case), selection_counts(case)
    has_short_rows = counts is None or counts.min() < case.top_k
    no_sinks = torch.full((case.heads,), -torch.inf, device=attnbench.device())
    padding = -case.top_k % 128 if case.needs_gradients else 0  # as the library's own training function pads
    library = "cudnn.deepseek_sparse_attention.sparse_attention_{}.api"
    attend = importlib.import_module(library.format("forward")).sparse_attention_forward_wrapper

    def options(rows: Any) -> dict[str, Any]:
        """Passes the rows' lengths, so that the kernel skips the -1 padding at their ends."""
        lengths = (rows >= 0).sum(1, dtype=torch.int32) if has_short_rows else None
        return {"softmax_scale": case.scale, "topk_length": lengths}

    def forward(q: Any, kv: Any, sinks: Any, rows: Any) -> tuple[Any, Any]:
        result = attend(q, kv, rows, attn_sink=sinks, **options(rows))
        return result["out"], result["lse"]

    def backward(q: Any, kv: Any, sinks: Any, rows: Any, out: Any, lse: Any, dout: Any) -> tuple[Any, ...]:
        differentiate = importlib.import_module(library.format("backward")).sparse_attention_backward_wrapper
        result = differentiate(q, kv, out, dout, lse, no_sinks if sinks is None else sinks, rows, **options(rows))
        return result["dq"], result["dkv"], None if sinks is None else result["d_sink"]

    def run(q: Any, k: Any, v: Any, indices: Any, sinks: Any = None) -> Any:
        rows = torch.nn.functional.pad(rows_of(indices), (0, padding), value=-1) if padding else rows_of(indices)
        out, lse = _Differentiated.apply(forward, backward, q.flatten(0, 1), k.flatten(0, 2), sinks, rows)
        if not case.lse:
            return out.unflatten(0, q.shape[:2])
        lse = lse if sinks is None else torch.logaddexp(lse, sinks.detach())  # its own leaves the sink out
        return out.unflatten(0, q.shape[:2]), lse.unflatten(0, q.shape[:2]).transpose(1, 2)

    return run


def _by_block(case: attnbench.Case) -> Callable[..., Any]:
    library, size = importlib.import_module("cudnn.block_sparse_attention.api"), case.top_k_block
    sizes = [min(size, case.kv_seq - start) for start in range(0, case.kv_seq, size)]
    count = min(case.top_k, len(sizes))
    options = {"block_sparse_num": count, "sparse_block_size": size, "softmax_scale": case.scale, "layout": "bshd"}
    if sizes[-1] < size:
        options["block_sizes"] = int32(sizes)
    if count % 2 and size == 128 and torch.cuda.get_device_capability()[0] in (10, 11):  # a fixed count must be even
        options["q2k_block_nums"] = int32([count]).repeat(case.batch, case.heads, case.query_blocks)

    def forward(q: Any, k: Any, v: Any, indices: Any) -> tuple[Any, Any]:
        # Packed, the heads of a group would share one selection.
        result = library.block_sparse_attention_forward(q, k, v, indices, pack_gqa=False, **options)
        return result["o_tensor"], result["lse_tensor"]

    def backward(q: Any, k: Any, v: Any, indices: Any, out: Any, lse: Any, dout: Any) -> tuple[Any, ...]:
        result = library.block_sparse_attention_backward(dout, q, k, v, out, lse, indices, **options)
        return result["dq_tensor"], result["dk_tensor"], result["dv_tensor"]

    def run(q: Any, k: Any, v: Any, indices: Any) -> Any:
        out, lse = _Differentiated.apply(forward, backward, q, k, v, indices)
        return (out, lse) if case.lse else out

    attnbench.note(mask_path="block")
    return run


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    """Joins a forward and a backward function, whose last input is the selection."""

    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, *inputs: Any) -> tuple[Any, Any]:
        out, lse = forward(*_detached(inputs))
        ctx.gradients_of = backward
        ctx.save_for_backward(*inputs, out, lse)
        ctx.mark_non_differentiable(lse)
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Any, _: Any) -> tuple[Any, ...]:
        return None, None, *ctx.gradients_of(*_detached(ctx.saved_tensors), dout), None


def _detached(tensors: tuple[Any, ...]) -> list[Any]:
    """DLPack refuses a tensor that requires a gradient."""
    return [None if x is None else x.detach() for x in tensors]
