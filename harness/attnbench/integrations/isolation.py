"""Keeps a plugin's settings, and our own work, from affecting the user's program."""

import contextlib
import functools
import importlib
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes


class _Switch(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def _attribute(path: str) -> _Switch:
    owner, _, name = path.rpartition(".")
    found = operator.attrgetter(owner)(torch)
    return _Switch(functools.partial(getattr, found, name), functools.partial(setattr, found, name))


def _matmul_precision() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # the program uses the newer `fp32_precision` settings, which are switches of their own
        return "highest"


# The settings are process-wide, so a thread that has changed them must be alone in attention until it restores them.
SETTINGS_LOCK = threading.RLock()
# A forked child, such as a DataLoader's worker, must inherit neither a held lock nor a plugin's settings.
os.register_at_fork(
    before=SETTINGS_LOCK.acquire, after_in_parent=SETTINGS_LOCK.release, after_in_child=SETTINGS_LOCK.release
)
_STRICT = {"matmul precision": "highest", "cuda precision": "ieee", "mkldnn precision": "ieee"}
_CONFIGS = ("torch._dynamo.config", "torch._inductor.config")
# These are compared around every call of a plugin. Setting one can change those after it, so the order matters.
_COMMON = {
    "matmul precision": _Switch(_matmul_precision, torch.set_float32_matmul_precision),
    **{f"{name} precision": _attribute(f"backends.{name}.matmul.fp32_precision") for name in ("cuda", "mkldnn")},
    **{
        name: _Switch(getattr(torch._C, f"_get_{name}_sdp_enabled"), getattr(torch._C, f"_set_sdp_use_{name}"))
        for name in ("flash", "mem_efficient", "math", "cudnn", "overrideable")
    },
}
_SWITCHES = {
    "fp32 precision": _attribute("backends.fp32_precision"),
    **_COMMON,
    "SDPA priority": _Switch(torch._C._get_sdp_priority_order, torch._C._set_sdp_priority_order),
    "SDPA reduction": _Switch(
        torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed, torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp
    ),
    "default dtype": _Switch(torch.get_default_dtype, torch.set_default_dtype),
    "default device": _Switch(
        lambda: getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None),
        torch.set_default_device,
    ),
    "threads": _Switch(torch.get_num_threads, torch.set_num_threads),
    "deterministic": _Switch(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "cudnn tf32": _Switch(
        lambda: torch.backends.cudnn.conv.fp32_precision == "tf32", _attribute("backends.cudnn.allow_tf32").set
    ),
    **{
        path: _attribute(f"backends.{path}")
        for path in (
            *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic"),
            *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
            "cuda.matmul.allow_fp16_accumulation",
        )
    },
}


class PluginSettings:
    """The process-wide torch settings that a plugin has changed. They apply only while the plugin's code runs.

    As in a worker, a plugin starts with strict float32 matrix products, and the case decides the grad mode.
    """

    def __init__(self, inherited: "PluginSettings | None" = None) -> None:
        self._own: dict[str, Any] = dict(inherited._own if inherited else _STRICT)

    @contextlib.contextmanager
    def applied(self, watch_all: bool = False) -> Iterator[None]:
        """Applies the plugin's settings, learns those that the block changes, and then restores the user's.

        Reading every setting takes milliseconds, so it is done only with `watch_all`. Otherwise this watches the
        common ones, and those that the plugin has changed before.
        """
        with SETTINGS_LOCK:
            switches = _every_switch() if watch_all else _COMMON | {name: _switch(name) for name in self._own}
            users, grad_mode = _read(switches), torch.is_grad_enabled()
            # A precision of "none", which is the default, already means "ieee".
            changes = [
                (name, own)
                for name, own in self._own.items()
                if users[name] != own and (users[name], own) != ("none", "ieee")
            ]
            _write(changes)
            before = _read(switches) if changes else users
            try:
                yield
            finally:
                torch.set_grad_enabled(grad_mode)
                after = _read(switches)
                if after != before:
                    self._own |= {name: value for name, value in after.items() if value != before[name]}
                if after != users:
                    _write(users.items())


@functools.cache
def _every_switch() -> dict[str, _Switch]:
    names = (
        f"{module}:{key}"
        for module in _CONFIGS
        for key, entry in importlib.import_module(module)._config.items()
        if not (entry.alias or entry.hide or getattr(entry, "deprecated", False))  # reading a deprecated one warns
    )
    return _SWITCHES | {name: _switch(name) for name in names}


@functools.cache
def _switch(name: str) -> _Switch:
    if name in _SWITCHES:
        return _SWITCHES[name]
    module, _, key = name.partition(":")
    return _Switch(*(functools.partial(access, sys.modules[module], key) for access in (getattr, setattr)))


def _read(switches: dict[str, _Switch]) -> dict[str, Any]:
    return {name: switch.get() for name, switch in switches.items()}


def _write(values: Iterable[tuple[str, Any]]) -> None:
    for name, value in values:
        if (switch := _switch(name)).get() != value:
            switch.set(value)


@contextlib.contextmanager
def unobserved(device: Any) -> Iterator[None]:
    """Hides the block's work from the program's autocast, checkpointing, dispatch modes and random numbers."""
    is_in_use = device.type == "cuda" and torch.cuda.is_initialized()
    with (
        _disable_current_modes(),
        torch.autocast(device.type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor),
        torch.random.fork_rng([device] if is_in_use else []),
        # For a GPU, autograd's own thread would wait for SETTINGS_LOCK, while this one holds it and waits for autograd.
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield
