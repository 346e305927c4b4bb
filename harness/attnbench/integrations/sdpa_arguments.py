"""The arguments of one call of PyTorch's SDPA."""

from typing import Any, NamedTuple

import torch

from attnbench.integrations import masks
from attnbench.integrations.calls import AttentionCall, describe


class SdpaArguments(NamedTuple):
    query: Any
    key: Any
    value: Any
    attn_mask: Any = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    def describe(self, cache: masks.MaskCache | None = None) -> AttentionCall:
        """Raises `Inexpressible` if no case computes it."""
        q, k, v, mask = map(_plain, self[:4])
        recognise = cache.recognise if cache else masks.recognise
        return describe(
            q, k, v, mask, is_causal=self.is_causal, scale=self.scale, dropout=self.dropout_p, recognise=recognise
        )

    def signature(self) -> tuple[Any, ...]:
        """Returns everything that determines the case, apart from the mask's contents. It takes a few microseconds."""
        tensors = (
            type(x) if x is None or x.is_nested else (x.shape, x.stride(), x.dtype, x.device, x.requires_grad)
            for x in self[:4]
        )
        return (*tensors, *self[4:])


def _plain(x: Any) -> Any:
    """In the dispatcher, a subclass computes as a plain tensor does, unless it defines `__torch_dispatch__`."""
    is_plain = x is None or type(x) is torch.Tensor
    return x if is_plain or torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python) else x.as_subclass(torch.Tensor)
