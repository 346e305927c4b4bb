"""Observes the attention calls of a PyTorch program, without changing what it computes.

The hooks are kernels in PyTorch's dispatcher. There they see SDPA under any name and in any thread, after autocast and
after a tensor subclass has done its part. A patched function or a `TorchFunctionMode` would be visible to the program:
the first breaks `CausalBias`, and the second switches off the fast path of `nn.TransformerEncoder`.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol
from unittest import mock

import torch
from torch._higher_order_ops.flex_attention import FlexAttentionHOP
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from attnbench.integrations.calls import AttentionCall, describe

FLEX = "FlexAttention, whose calls cannot be captured"
COMPILED = 'SDPA inside compiled code (to capture it, use torch.compiler.set_stance("force_eager"))'
_FAST_PATH = (
    "the fast path of nn.MultiheadAttention (to capture it, use torch.backends.mha.set_fastpath_enabled(False))"
)
_DIRECT = "SDPA's kernels called directly, as they are by compiled code, vmap, jagged tensors and CausalBias on a GPU"
# These operators mean that attention ran. If no call of SDPA encloses one, its arguments were not seen.
_KERNELS = {
    "_native_multi_head_attention": _FAST_PATH,
    "_scaled_dot_product_flash_attention_for_cpu": _DIRECT,
    "_flash_attention_forward": _DIRECT,
    "_efficient_attention_forward": _DIRECT,
    "_scaled_dot_product_cudnn_attention": _DIRECT,
    "_safe_softmax": _DIRECT,  # the math kernel's
}
_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMeta", "AutogradNestedTensor")
_BELOW_BACKEND_SELECT = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


class CallListener(Protocol):
    """Its methods run inside the program, so they must not raise."""

    def on_sdpa(self, read: Callable[[], AttentionCall]) -> None:
        """SDPA has returned. `read()` describes the call, or raises `Inexpressible`."""

    def on_unseen(self, what: str) -> None:
        """Attention ran in a way that hides its arguments."""


_listeners: list[CallListener] = []
_hooks = contextlib.ExitStack()  # shared, because the dispatcher holds one kernel for each operator and key
_lock = threading.RLock()
_thread = threading.local()


@contextlib.contextmanager
def observed(listener: CallListener) -> Iterator[None]:
    with _lock:
        if not _listeners:
            _hooks.enter_context(_installed())
        _listeners.append(listener)
    try:
        yield
    finally:
        with _lock:
            _listeners.remove(listener)
            if not _listeners:
                _hooks.close()


@contextlib.contextmanager
def _installed() -> Iterator[None]:
    sdpa = torch.ops.aten.scaled_dot_product_attention.default
    with contextlib.ExitStack() as stack:
        # torch.compile caches which kernel serves each key.
        sdpa._dispatch_cache.clear()
        stack.callback(sdpa._dispatch_cache.clear)
        library = torch.library.Library("aten", "IMPL")
        stack.callback(library._destroy)
        for key in _AUTOGRAD_KEYS:
            original = torch.library.get_kernel(sdpa, key).call_boxed
            library.impl(sdpa, functools.partial(_sdpa, original), key, with_keyset=True)
        # Under `inference_mode`, a call skips the autograd keys. Every call that gets past them comes to this one.
        library.impl(sdpa, functools.partial(_sdpa, _next_kernel(sdpa)), "BackendSelect", with_keyset=True)
        for name, what in _KERNELS.items():
            operator = getattr(torch.ops.aten, name).default
            hook = functools.partial(_kernel, _next_kernel(operator), what)
            library.impl(operator, hook, "BackendSelect", with_keyset=True)
        stack.enter_context(_noticing(FlexAttentionHOP, "dispatch", lambda _: [FLEX]))
        if module := sys.modules.get("torch._inductor.output_code"):  # code that was compiled before the block
            stack.enter_context(_noticing(module.CompiledFxGraph, "__call__", _attention_in))
        yield


def _next_kernel(operator: Any) -> Callable[..., Any]:
    def call(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        with torch._C.DisableTorchFunction():  # subclasses and modes have had their turn
            return operator.redispatch(keys & _BELOW_BACKEND_SELECT, *arguments, **keywords)

    return call


def _sdpa(original: Callable[..., Any], keys: Any, *arguments: Any, **keywords: Any) -> Any:
    with _attending() as is_outermost:
        out = original(keys, *arguments, **keywords)  # first, so that a bad call raises its own error
    if is_outermost and is_fake(out):
        _tell_unseen(COMPILED)
    elif is_outermost:
        with _lock, _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for listener in _listeners:
                listener.on_sdpa(lambda: _describe_sdpa(*arguments, **keywords))
    return out


def _describe_sdpa(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> AttentionCall:
    tensors = map(_plain, (query, key, value, attn_mask))
    return describe(*tensors, is_causal=is_causal, scale=scale, dropout=dropout_p)


def _plain(x: Any) -> Any:
    """In the dispatcher, a subclass computes as a plain tensor does, unless it defines `__torch_dispatch__`."""
    is_plain = x is None or type(x) is torch.Tensor
    return x if is_plain or torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python) else x.as_subclass(torch.Tensor)


def _kernel(original: Callable[..., Any], what: str, keys: Any, *arguments: Any, **keywords: Any) -> Any:
    with _attending() as is_outermost:
        if is_outermost:
            _tell_unseen(what)
        return original(keys, *arguments, **keywords)


@contextlib.contextmanager
def _attending() -> Iterator[bool]:
    """Yields whether this is the thread's outermost attention operator."""
    was_inside, _thread.is_inside = getattr(_thread, "is_inside", False), True
    try:
        yield not was_inside
    finally:
        _thread.is_inside = was_inside


def _noticing(owner: type, method: str, find: Callable[[Any], list[str]]) -> Any:
    original = getattr(owner, method)

    def noticing(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        for what in find(self):
            _tell_unseen(what)
        return original(self, *arguments, **keywords)

    return mock.patch.object(owner, method, noticing)


def _attention_in(graph: Any) -> list[str]:
    """Inductor's source code names the operators that it was made from."""
    source = getattr(graph, "source_code", None) or ""
    return [what for word, what in (("flex_attention", FLEX), ("scaled_dot_product", COMPILED)) if word in source]


def _tell_unseen(what: str) -> None:
    with _lock:
        for listener in _listeners:
            listener.on_unseen(what)
