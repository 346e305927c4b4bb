"""Runs a torch plugin as the attention of a transformers model."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from attnbench.errors import InputError, Limit, PluginError, Unsupported, WrongResult
from attnbench.integrations.calls import AttentionCall
from attnbench.integrations.isolation import PluginSettings, unobserved
from attnbench.integrations.judging import CallJudge, as_models_give_it
from attnbench.integrations.masks import empty_rows_of
from attnbench.integrations.transformers_calls import TransformersCalls
from attnbench.integrations.transformers_interface import Attention
from attnbench.problem.case import Case
from attnbench.problem.definitions import Tensors
from attnbench.runtime import authoring
from attnbench.runtime.frameworks import Functions, open_framework
from attnbench.runtime.worker.plugin import Plugin

_KEPT_KERNELS = 64
_MOST_SHAPES = 1_000_000


class CheckedPlugin:
    """A plugin in the user's process. It serves a call only after it has passed the check on a call of that kind."""

    def __init__(
        self, name: str, load: Callable[[], Plugin], options: dict[str, Any], device: str, judge: CallJudge
    ) -> None:
        self._name, self._options, self._judge, self._settings = name, options, judge, PluginSettings()
        self._kernels: dict[object, _PreparedKernel] = {}
        with unobserved(torch.device(device)), self._settings.applied(watch_all=True):
            authoring.context.framework = open_framework("torch", device)
            self._plugin = load()
        if self._plugin.framework != "torch":
            raise InputError(f"{name} is a {self._plugin.framework} backend. Choose a torch backend.")

    def __call__(self, call: AttentionCall) -> Any:
        """Returns the call's result, in BHSD."""
        case, q = call.case, call.tensors["q"]
        if q.dtype == torch.float64 or q.device.type not in ("cpu", "cuda"):
            raise Unsupported(f"{Limit.PLUGIN}: attnbench cannot check a backend in {q.dtype} on {q.device.type}")
        key = (case, q.device, torch.is_inference_mode_enabled(), *(x.stride() for x in call.tensors.values()))
        is_new_kind = self._judge.is_new(call)
        if (kernel := self._kernels.get(key)) and not is_new_kind:
            return kernel.attend(call.tensors)
        # A kernel may compile now. By default torch.compile gives up after eight shapes, and a `generate()` has more.
        with torch._dynamo.config.patch(recompile_limit=_MOST_SHAPES, accumulated_recompile_limit=_MOST_SHAPES):
            kernel = self._kernels[key] = kernel or self._prepare(case, q.device, watch_all=is_new_kind)
            if len(self._kernels) > _KEPT_KERNELS:
                del self._kernels[next(iter(self._kernels))]
            self._check(call, kernel)
            return kernel.attend(call.tensors)

    def _prepare(self, case: Case, device: Any, watch_all: bool) -> "_PreparedKernel":
        authoring.context.framework = open_framework("torch", device.type)
        with unobserved(device), self._settings.applied(watch_all):
            functions = self._plugin.kernel(case, self._options)
            if functions.plan:
                functions.plan()
        return _PreparedKernel(case, self._plugin.layout, functions, PluginSettings(self._settings))

    def _check(self, call: AttentionCall, kernel: "_PreparedKernel") -> None:
        try:
            self._judge.check(call, functools.partial(kernel.attend, watch_all=True))
        except WrongResult as error:
            case = call.case
            shape = f"batch {case.batch}, seq {case.seq}, kv_seq {case.kv_seq}, mask {case.mask}, {case.dtype}"
            error.add_note(
                f"{self._name} is wrong on this model's attention ({shape}), so its result was not used. "
                "Choose another backend, or find the fault with `attnbench check`."
            )
            raise


class _PreparedKernel:
    def __init__(self, case: Case, layout: str, functions: Functions, settings: PluginSettings) -> None:
        self._case, self._layout, self.functions, self.settings = case, layout, functions, settings

    def attend(self, tensors: Tensors, watch_all: bool = False) -> Any:
        if torch.is_autocast_enabled(device := tensors["q"].device.type):
            with torch.autocast(device, enabled=False):  # the tensors are cast already, and the check runs without it
                return self.attend(tensors, watch_all)
        case, inputs = self._case, dict(tensors)
        if self._layout == "BSHD":
            inputs |= {name: inputs[name].transpose(1, 2) for name in "qkv"}
        if case.bias:
            inputs["bias"] = inputs["bias"].expand(-1, case.heads, -1, -1).contiguous()
        if case.sinks:
            inputs["sinks"] = inputs["sinks"].float()
        with self.settings.applied(watch_all):
            if self.functions.backward and case.needs_gradients:
                out = _WithOwnBackward.apply(self, watch_all, tuple(inputs), *inputs.values())
            else:
                out = self.functions.run(inputs)
        if not isinstance(out, torch.Tensor) or out.ndim != 4:
            raise PluginError("run must return one torch tensor with four axes")
        out = out.transpose(1, 2) if self._layout == "BSHD" else out
        if out.requires_grad:
            out.register_hook(as_models_give_it)
        return out


class _WithOwnBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, kernel: _PreparedKernel, watch_all: bool, names: tuple[str, ...], *tensors: Any) -> Any:
        out = kernel.functions.run(dict(zip(names, tensors, strict=True)))
        context.kernel, context.watch_all, context.names = kernel, watch_all, names
        context.save_for_backward(out, *tensors)
        return out

    @staticmethod
    def backward(context: Any, dout: Any) -> tuple[Any, ...]:
        (out, *tensors), functions = context.saved_tensors, context.kernel.functions
        inputs = dict(zip(context.names, tensors, strict=True), dout=dout.contiguous())
        with context.kernel.settings.applied(context.watch_all):
            gradients = dict(zip(functions.differentiated, functions.run_backward(inputs, out), strict=True))
        return None, None, None, *map(gradients.get, context.names)


def attention_of(plugin: CheckedPlugin) -> Attention:
    calls = TransformersCalls()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any = None, **keywords: Any) -> Any:
        if keywords.get("output_attentions"):
            raise Unsupported(f"{Limit.PLUGIN}: a backend returns no attention weights. For those, use `eager`")
        out = plugin(call := calls.describe(module, query, key, value, attention_mask, **keywords))
        if call.bias_holds_mask:  # SDPA gives padding zeros, and some models mix it into the tokens after it
            out = out.masked_fill(empty_rows_of(attention_mask), 0)
        return out.transpose(1, 2).contiguous(), None

    return attention
