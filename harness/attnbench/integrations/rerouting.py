"""Sends calls of SDPA to the backends that won their cases, for `apply`."""

import collections
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from attnbench.errors import WrongResult, shortened
from attnbench.integrations.calls import AttentionCall, Inexpressible
from attnbench.integrations.isolation import SETTINGS_LOCK, unobserved
from attnbench.integrations.masks import MaskCache, empty_rows_of
from attnbench.integrations.observing import COMPILED, CallListener, is_capturing
from attnbench.integrations.register import CheckedPlugin
from attnbench.integrations.routes import Route, RouteBackend, RouteTable
from attnbench.integrations.sdpa_arguments import SdpaArguments
from attnbench.problem.case import Case, changed

_READING_A_MASK_MS = 0.3  # on a GPU, the host must wait for the mask's values in every call
_MOST_DECISIONS = 4096
_MOST_MISSES = 128  # calls in a row whose masks had no winner, after which the masks of such calls are not read
_WITHOUT_EMPTY_ROWS = ("none", "causal", "causal-top-left", "window")
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_FORWARD_ONLY = (
    "it won without a backward pass, but some calls require gradients. If they need none, use torch.no_grad()"
)


@dataclass
class _Decision:
    call: AttentionCall  # without its tensors
    backends: list[RouteBackend]  # those that have not failed, the best first
    out_strides: tuple[int, ...]
    has_run: bool = False


class Rerouting(CallListener):
    """`calls` counts the rerouted calls by backend, and `problems` says why any winner could not be used."""

    watches_kernels = False

    def __init__(self, routes: list[Route], load: Callable[[RouteBackend, str], CheckedPlugin]) -> None:
        self.calls: collections.Counter[str] = collections.Counter()
        self.problems: dict[str, str] = {}
        self._table, self._load, self._masks = RouteTable(routes), load, MaskCache()
        self._plugins: dict[tuple[RouteBackend, str], CheckedPlugin | None] = {}
        self._decisions: dict[object, _Decision | None] = {}
        self._misses: collections.Counter[object] = collections.Counter()
        self._cases: dict[str, dict[Case, None]] = collections.defaultdict(dict)
        self._was_compiled = False

    def __repr__(self) -> str:
        lines = []
        for label, count in self.calls.most_common():
            first, *others = self._cases[label]
            shape = f"batch {first.batch}, heads {first.heads}, seq {first.seq}, kv_seq {first.kv_seq}, {first.phase}"
            more = f", and {len(others):,} more" if others else ""
            lines.append(f"{count:,} call{'s' * (count > 1)} went to {label}: {shape}{more}.")
        unused = [f"{label} could not be used: {reason}" for label, reason in self.problems.items()]
        compiled = ["Calls inside torch.compile were not rerouted."] * self._was_compiled
        return "\n".join([*(lines or ["No call was rerouted."]), *unused, *compiled])

    def on_unseen(self, what: str) -> None:
        self._was_compiled |= what == COMPILED

    def on_sdpa(self, arguments: SdpaArguments, run: Callable[[], Any]) -> Any:
        with SETTINGS_LOCK:  # even for a call that stays, since another thread's backend may have pinned a kernel
            return self._reroute(arguments, run)

    def _reroute(self, arguments: SdpaArguments, run: Callable[[], Any]) -> Any:
        q, k, v, mask = arguments[:4]
        is_plain = all(type(x) in _PLAIN and not x.is_nested and x.ndim == 4 for x in (q, k, v))
        least_ms = 0 if mask is None or q.is_cpu else _READING_A_MASK_MS
        shapes = filter(None, (q.shape, arguments.unpacked_shape())) if is_plain else ()
        if all(self._table.most_saved_ms(shape, k.shape[2]) <= least_ms for shape in shapes):
            return run()
        if torch._C._are_functorch_transforms_active() or torch._C._is_tracing():  # a trace would keep the check too
            return run()
        signature, call, empty_rows = (arguments.signature(), torch.is_grad_enabled()), None, None
        if mask is not None:
            if self._misses[signature] >= _MOST_MISSES or is_capturing(q.device):
                return run()
            with _disable_current_modes():  # selective checkpointing must see the same operators in both passes
                call, empty_rows = self._with_mask(arguments)
        decision = self._decision(signature, arguments, call, least_ms, run) if call or mask is None else None
        out: Any = decision and self._attend(decision, call or replace(decision.call, tensors={"q": q, "k": k, "v": v}))
        if mask is not None:
            self._misses[signature] = self._misses[signature] + 1 if out is None else 0
        if not decision or out is None:
            return run()
        out = out if out.shape[1] == q.shape[1] else out.reshape(*q.shape[:3], -1)  # its heads were packed
        out = out if empty_rows is None else out.masked_fill(empty_rows, 0)
        # The program may `view` the result, so it must lie in memory as SDPA's does.
        strides = decision.out_strides
        is_alike = all(a == b or size == 1 for a, b, size in zip(out.stride(), strides, out.shape, strict=True))
        return out if is_alike else out.new_empty_strided(out.shape, strides).copy_(out)

    def _decision(
        self,
        signature: object,
        arguments: SdpaArguments,
        call: AttentionCall | None,
        least_ms: float,
        run: Callable[[], Any],
    ) -> _Decision | None:
        if (key := (signature, call and call.case)) not in self._decisions:
            if is_capturing(arguments.query.device):  # the check waits for the GPU
                return None
            if len(self._decisions) + len(self._misses) > _MOST_DECISIONS:
                self._decisions.clear()
                self._misses.clear()
            self._decisions[key] = self._decide(arguments, call, least_ms, run)
        return self._decisions.get(key)

    def _with_mask(self, arguments: SdpaArguments) -> tuple[AttentionCall | None, Any]:
        """Also returns the queries that see no key. SDPA gives them zeros, but only under a boolean mask."""
        mask = arguments.attn_mask
        try:
            call = arguments.describe(self._masks)
        except (Inexpressible, RuntimeError):  # SDPA will say what is wrong with the mask, if anything is
            return None, None
        case = call.case
        if case.mask.kind in _WITHOUT_EMPTY_ROWS and case.seq <= case.kv_seq and not case.bias:
            return call, None
        empty_rows = empty_rows_of(mask)
        if arguments.is_causal or (mask.dtype != torch.bool and empty_rows.any()):
            return None, None
        return call, empty_rows if mask.dtype == torch.bool else None

    def _decide(
        self, arguments: SdpaArguments, call: AttentionCall | None, least_ms: float, run: Callable[[], Any]
    ) -> _Decision | None:
        q, k, v = arguments[:3]
        if not len(q) == len(k) == len(v):
            return None
        try:
            call = call or arguments.describe()
        except Inexpressible:
            return None
        route = None if q.dtype == torch.float64 else self._table.find(q.device.type, call.case)
        if not route and call.case.needs_gradients and not call.case.bias_gradient:
            forward = self._table.find(q.device.type, changed(call.case, phase="fwd"))
            for backend, _ in forward.winners[:1] if forward else ():
                self.problems[backend.label] = _FORWARD_ONLY
        if not (route and (backends := [backend for backend, saved_ms in route.winners if saved_ms > least_ms])):
            return None
        with unobserved(q.device):  # this also lets a bad call raise SDPA's own error
            strides = run().stride()
        return _Decision(replace(call, tensors={}), backends, strides)

    def _attend(self, decision: _Decision, call: AttentionCall) -> Any:
        """Returns None if no winner can serve the call here."""
        while decision.backends:
            backend = decision.backends[0]
            try:
                if plugin := self._plugin(backend, call.tensors["q"].device.type):
                    out = plugin(call)
                    if not decision.has_run:
                        self._cases[backend.label][decision.call.case] = None
                    decision.has_run = True
                    self.calls[backend.label] += 1
                    return out
            except Exception as error:
                # Checkpointing ends its second forward pass with an exception, which must get through.
                if decision.has_run or isinstance(error, WrongResult):
                    raise
                self.problems[backend.label] = f"{type(error).__name__}: {shortened(str(error), 200)}"
            del decision.backends[0]
        return None

    def _plugin(self, backend: RouteBackend, device_kind: str) -> CheckedPlugin | None:
        if (key := (backend, device_kind)) not in self._plugins:
            self._plugins[key] = None  # so that a failed import is tried only once
            self._plugins[key] = self._load(backend, device_kind)
        return self._plugins[key]
