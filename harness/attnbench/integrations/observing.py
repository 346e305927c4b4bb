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
from typing import Any, TypeVar
from unittest import mock

import torch
from torch._higher_order_ops.flex_attention import FlexAttentionHOP
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from attnbench.integrations.nesting import Attending, is_attending
from attnbench.integrations.sdpa_arguments import SdpaArguments

FLEX = "FlexAttention, whose calls cannot be captured"
COMPILED = 'SDPA inside compiled code (to capture it, use torch.compiler.set_stance("force_eager"))'
MHA_FAST_PATH = "_native_multi_head_attention"
SOFTMAX = "_safe_softmax"  # the math kernel's
FUSED_KERNELS = tuple(
    f"_scaled_dot_product_{name}"
    for name in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
)
# These operators mean that attention ran, although no call of SDPA may enclose them.
_KERNELS = (
    *(MHA_FAST_PATH, SOFTMAX, "_flash_attention_forward", "_efficient_attention_forward"),
    *(name + direction for name in FUSED_KERNELS for direction in ("", "_backward")),
)
_Function = TypeVar("_Function", bound=Callable[..., Any])
_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMeta", "AutogradNestedTensor")
_BELOW_BACKEND_SELECT = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


class CallListener:
    """Its methods run inside the program. Each gets the function `run`, and returns the result for the program."""

    watches_kernels = True  # which costs the program a little time in each call

    def on_sdpa(self, arguments: SdpaArguments, run: Callable[[], Any]) -> Any:
        return run()

    def on_kernel(self, name: str, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        """One of SDPA's kernels is called directly, as compiled code and every backward pass do."""
        return run()

    def on_unseen(self, what: str) -> None:
        """Attention ran in a way that hides its arguments."""


_listeners: list[CallListener] = []
# The hooks are shared, because the dispatcher holds one kernel for each operator and key.
_sdpa_hooks, _kernel_hooks = contextlib.ExitStack(), contextlib.ExitStack()
_lock = threading.RLock()


@contextlib.contextmanager
def observed(listener: CallListener) -> Iterator[None]:
    def are_kernels_watched() -> bool:
        return any(one.watches_kernels for one in _listeners)

    try:
        with _lock:
            if not _listeners:
                _sdpa_hooks.enter_context(_sdpa_hooked())
            if listener.watches_kernels and not are_kernels_watched():
                _kernel_hooks.enter_context(_kernels_hooked())
            _listeners.append(listener)
        yield
    finally:
        with _lock:
            _listeners[:] = [one for one in _listeners if one is not listener]
            if not are_kernels_watched():
                _kernel_hooks.close()
            if not _listeners:
                _sdpa_hooks.close()


@contextlib.contextmanager
def _sdpa_hooked() -> Iterator[None]:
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
        yield


@contextlib.contextmanager
def _kernels_hooked() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        library = torch.library.Library("aten", "IMPL")
        stack.callback(library._destroy)
        for name in _KERNELS:
            operator = getattr(torch.ops.aten, name).default
            names = [argument.name for argument in operator._schema.arguments]
            hook = functools.partial(_kernel, _next_kernel(operator), name, names)
            library.impl(operator, hook, "BackendSelect", with_keyset=True)
        stack.enter_context(_noticing(FlexAttentionHOP, "dispatch", lambda _: [FLEX]))
        if module := sys.modules.get("torch._inductor.output_code"):  # code that was compiled before the block
            stack.enter_context(
                _noticing(module.CompiledFxGraph, "__call__", lambda it: _attention_in(getattr(it, "source_code", "")))
            )
        yield


def _next_kernel(operator: Any) -> Callable[..., Any]:
    def call(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        with torch._C.DisableTorchFunction():  # subclasses and modes have had their turn
            return operator.redispatch(keys & _BELOW_BACKEND_SELECT, *arguments, **keywords)

    return call


def never_compiled(function: _Function) -> _Function:
    """Keeps torch.compile from compiling a hook that the program's code calls, and all that the hook calls."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@contextlib.contextmanager
def hidden_from_program() -> Iterator[None]:
    """Hides the block from the program's dispatch modes and autograd, so that it can read a call's tensors."""
    with _lock, _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


@never_compiled
def _sdpa(original: Callable[..., Any], keys: Any, *arguments: Any, **keywords: Any) -> Any:
    if is_attending():
        return original(keys, *arguments, **keywords)
    run = functools.partial(original, keys, *arguments, **keywords)
    with Attending():
        if _is_traced(arguments[0]):
            _tell_unseen(COMPILED)
        else:
            call = SdpaArguments(*arguments, **keywords)
            for listener in _listeners[::-1]:
                run = functools.partial(listener.on_sdpa, call, run)
        return run()


@never_compiled
def _kernel(
    original: Callable[..., Any], name: str, names: list[str], keys: Any, *arguments: Any, **keywords: Any
) -> Any:
    if is_attending():
        return original(keys, *arguments, **keywords)
    run = functools.partial(original, keys, *arguments, **keywords)
    with Attending():
        if not _is_traced(arguments[0]):
            named = dict(zip(names, arguments, strict=False)) | keywords
            for listener in _listeners[::-1]:
                run = functools.partial(listener.on_kernel, name, named, run)
        return run()


def is_capturing(device: Any) -> bool:
    """Returns whether calls go into a CUDA graph now. Nothing may wait for the GPU then."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _is_traced(tensor: Any) -> bool:
    return type(tensor) is not torch.Tensor and is_fake(tensor)


def _noticing(owner: type, method: str, find: Callable[[Any], list[str]]) -> Any:
    original = getattr(owner, method)

    def noticing(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        for what in find(self):
            _tell_unseen(what)
        return original(self, *arguments, **keywords)

    return mock.patch.object(owner, method, noticing)


@functools.lru_cache(1024)
def _attention_in(source: str | None) -> list[str]:
    """Inductor's source code names the operators that it was made from."""
    words = (("flex_attention", FLEX), ("scaled_dot_product", COMPILED))
    return [what for word, what in words if word in (source or "")]


def _tell_unseen(what: str) -> None:
    with _lock:
        for listener in _listeners:
            listener.on_unseen(what)
