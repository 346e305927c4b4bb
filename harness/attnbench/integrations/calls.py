"""Reads the tensors of an intercepted PyTorch attention call, and finds its case."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch

from attnbench.integrations import masks
from attnbench.integrations.cases import Inexpressible, case_of, dense_values, top_left
from attnbench.operators.softmax.case import SoftmaxCase

__all__ = ["AttentionCall", "Inexpressible", "describe"]

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_WEIGHTLESS = 64  # a bias this far below a row's largest hides its key


@dataclass(frozen=True, eq=False)
class AttentionCall:
    """A case with its tensors.

    q, k and v are BHSD. `bias` broadcasts to (batch, heads, seq, kv_seq), `sinks` is (heads,), and
    `indices` is (batch, seq, top_k).
    """

    case: SoftmaxCase
    tensors: dict[str, Any]
    bias_holds_mask: bool  # part of the bias came from the call's mask, which no named mask equals


def describe(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    bias: Any = None,
    sinks: Any = None,
    indices: Any = None,
    recognise: Callable[[Any, int, int], tuple[str, Any]] = masks.recognise,
) -> AttentionCall:
    """Returns the case that a call computes, or raises `Inexpressible`.

    The arguments mean what they mean to PyTorch's SDPA. `bias` is added to the scores after `softcap`. `indices`
    are the keys that each query selects, as (batch, seq, K), and the mask applies on top of them.
    """
    for tensor in (q, k, v, mask, bias, sinks, indices):
        if tensor is not None and (reason := _why_unreadable(tensor)):
            raise Inexpressible(reason)
    if torch.is_autocast_enabled(q.device.type) and q.dtype in _DTYPES:
        q, k, v = (x.to(torch.get_autocast_dtype(q.device.type)) for x in (q, k, v))
    if not (q.dtype == k.dtype == v.dtype and q.dtype in (*_DTYPES, torch.float64)):
        raise Inexpressible(f"q, k and v are {q.dtype}, {k.dtype} and {v.dtype}, but must share one float dtype")
    q, k, v, mask = _with_four_axes(q, k, v, mask)
    sizes = dense_values([x.shape for x in (q, k, v)], [x.stride() for x in (q, k, v)])
    (batch, heads, seq, head_dim), kv_seq = q.shape, v.shape[2]
    if sinks is not None and sinks.shape != (heads,):
        raise Inexpressible(f"its sinks have the shape {tuple(sinks.shape)}, but there must be one for each head")
    if indices is not None and (indices.shape[:-1] != (batch, seq) or indices.dtype not in (torch.int32, torch.int64)):
        raise Inexpressible(
            f"its `indices` are {indices.dtype} {tuple(indices.shape)}, not integers of (batch, seq, K)"
        )

    spelling, from_mask = top_left(seq, kv_seq) if is_causal else "none", None
    if mask is not None:
        if not (mask.dtype == torch.bool or mask.is_floating_point()):
            raise Inexpressible(f"its mask is {mask.dtype}, which is neither boolean nor additive")
        if not mask.requires_grad:  # an axis that was expanded is read only once
            mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
        spelling, from_mask = recognise(masks.and_causal(mask, seq, kv_seq) if is_causal else mask, seq, kv_seq)
    if terms := [term for term in (bias, from_mask) if term is not None]:
        bias = _in_dtype_of(q, sum(terms[1:], terms[0]).clamp(min=masks.HIDDEN))
        bias = bias[(None,) * (4 - bias.ndim)].expand(-1, -1, seq, kv_seq)

    given = {"q": q, "k": k, "v": v, "bias": bias, "sinks": sinks}
    tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
    is_trained = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values())
    case = case_of(
        **sizes,
        dtype=str(q.dtype).removeprefix("torch.") if q.dtype in _DTYPES else "float32",
        mask=spelling,
        scale=float(head_dim**-0.5 if scale is None else scale),
        softcap=softcap or None,
        bias=None if bias is None else "full" if len(bias) > 1 else "heads",
        bias_gradient=is_trained and bias is not None and bias.requires_grad,
        sinks=sinks is not None,
        dropout=float(dropout or 0),
        top_k=None if indices is None else indices.shape[2],
        phase="fwdbwd" if is_trained else "fwd",
    )
    case = cast(SoftmaxCase, case)
    if indices is not None:
        tensors["indices"] = _visible_indices(case, indices)
    return AttentionCall(case, tensors, from_mask is not None)


def _in_dtype_of(q: Any, bias: Any) -> Any:
    """A case's bias has the dtype of q. SDPA keeps a wider one, except under autocast."""
    rounded = bias.to(q.dtype)
    if bias.itemsize > q.itemsize and not torch.is_autocast_enabled(q.device.type):
        # Only the differences within a row matter, and only among the keys that have any weight.
        changes, (largest, place) = (rounded - bias).detach(), bias.detach().max(-1, keepdim=True)
        changes = (changes - changes.gather(-1, place)).abs().where(bias > largest - _WEIGHTLESS, 0)
        if changes.max() > torch.finfo(q.dtype).eps:
            raise Inexpressible(f"its bias is {bias.dtype}, and would change the result if it were {q.dtype}, as q is")
    return rounded


def _visible_indices(case: SoftmaxCase, indices: Any) -> Any:
    """A model pads a short row with keys that its mask hides. A plugin gets -1 in their place, at the row's end."""
    b, i = (torch.arange(size, device=indices.device) for size in indices.shape[:2])
    is_real = (indices >= 0) & (indices < case.kv_seq) & case.mask.visible(b[:, None, None], 0, i[:, None], indices)
    return indices.where(is_real, -1).gather(2, (~is_real).byte().argsort(dim=2, stable=True)).int()


def _why_unreadable(tensor: Any) -> str | None:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"an argument is a {type(tensor).__name__}, and not a plain tensor"
    if tensor.is_nested or tensor.layout != torch.strided:
        return "its tensors are nested or sparse"
    if tensor.is_meta:
        return "its tensors are on the meta device, and have no values"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "it runs under a transform of torch.func, such as vmap"
    return None if tensor.numel() else "one of its tensors is empty"


def _with_four_axes(q: Any, k: Any, v: Any, mask: Any) -> tuple[Any, ...]:
    """SDPA takes any number of leading axes, and broadcasts them."""
    if q.ndim == k.ndim == v.ndim == 4 and q.shape[0] == k.shape[0] == v.shape[0]:
        return q, k, v, mask
    leading = torch.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))

    def batched(x: Any) -> Any:
        x = x if x.ndim > 2 else x[None]
        return x.expand(*leading, *x.shape[-3:]).reshape(-1, *x.shape[-3:])

    return batched(q), batched(k), batched(v), batched(mask) if mask is not None and mask.ndim > 3 else mask
