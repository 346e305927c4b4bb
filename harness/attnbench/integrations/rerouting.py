"""Sends calls of SDPA to the backends that won their cases, for `apply`."""

import collections
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from attnbench.errors import WrongResult, shortened
from attnbench.integrations.calls import AttentionCall, Inexpressible
from attnbench.integrations.isolation import unobserved
from attnbench.integrations.masks import HIDDEN, MaskCache
from attnbench.integrations.observing import CallListener
from attnbench.integrations.register import CheckedPlugin
from attnbench.integrations.routes import Route, RouteBackend, RouteTable
from attnbench.integrations.sdpa_arguments import SdpaArguments
from attnbench.problem.case import Case

_READING_A_MASK_MS = 0.3  # on a GPU, the host must wait for the mask's values in every call
_MOST_DECISIONS = 4096


@dataclass
class _Decision:
    call: AttentionCall  # without its tensors
    backends: list[RouteBackend]  # those that have not failed, the best first
    out_strides: tuple[int, ...]
    has_run: bool = False


class Rerouting(CallListener):
    """`calls` counts the rerouted calls by backend, and `problems` says why any winner could not be used."""

    def __init__(self, routes: list[Route], load: Callable[[RouteBackend, str], CheckedPlugin]) -> None:
        self.calls: collections.Counter[str] = collections.Counter()
        self.problems: dict[str, str] = {}
        self._table, self._load, self._masks = RouteTable(routes), load, MaskCache()
        self._plugins: dict[tuple[RouteBackend, str], CheckedPlugin | None] = {}
        self._decisions: dict[object, _Decision | None] = {}
        self._cases: dict[str, dict[str, Case]] = collections.defaultdict(dict)

    def __repr__(self) -> str:
        lines = []
        for label, count in self.calls.most_common():
            first, *others = self._cases[label].values()
            shape = f"batch {first.batch}, heads {first.heads}, seq {first.seq}, kv_seq {first.kv_seq}, {first.phase}"
            more = f", and {len(others):,} more" if others else ""
            lines.append(f"{count:,} call{'s' * (count > 1)} went to {label}: {shape}{more}.")
        unused = [f"{label} could not be used: {reason}" for label, reason in self.problems.items()]
        return "\n".join([*(lines or ["No call was rerouted."]), *unused])

    def on_sdpa(self, arguments: SdpaArguments, run: Callable[[], Any]) -> Any:
        q, k, v, mask = arguments[:4]
        is_plain = all(
            type(x) in (torch.Tensor, torch.nn.Parameter) and not x.is_nested and x.ndim == 4 for x in (q, k, v)
        )
        if not (is_plain and self._table.may_have(tuple(q.shape))) or not len(q) == len(k) == len(v):
            return run()
        call, empty_rows = self._with_mask(arguments) if mask is not None else (None, None)
        if mask is not None and not call:
            return run()
        key = (arguments.signature(), torch.is_grad_enabled(), call and call.case)
        if key not in self._decisions:
            if len(self._decisions) > _MOST_DECISIONS:
                self._decisions.clear()
            self._decisions[key] = self._decide(arguments, call, run)
        if not (decision := self._decisions.get(key)):
            return run()
        out = self._attend(decision, call or replace(decision.call, tensors={"q": q, "k": k, "v": v}))
        if out is None:
            return run()
        out = out if empty_rows is None else out.masked_fill(empty_rows, 0)
        # The program may `view` the result, so it must lie in memory as SDPA's does.
        strides = decision.out_strides
        return out if out.stride() == strides else out.new_empty_strided(out.shape, strides).copy_(out)

    def _with_mask(self, arguments: SdpaArguments) -> tuple[AttentionCall | None, Any]:
        """Also returns the queries that see no key. SDPA gives them zeros, but only under a boolean mask."""
        mask = arguments.attn_mask
        try:
            call = arguments.describe(self._masks)
        except (Inexpressible, RuntimeError):  # SDPA will say what is wrong with the mask, if anything is
            return None, None
        empty_rows = ~(mask if mask.dtype == torch.bool else mask > HIDDEN).any(-1, keepdim=True)
        if arguments.is_causal or (mask.dtype != torch.bool and empty_rows.any()):
            return None, None
        return call, empty_rows if mask.dtype == torch.bool else None

    def _decide(self, arguments: SdpaArguments, call: AttentionCall | None, run: Callable[[], Any]) -> _Decision | None:
        q = arguments.query
        try:
            call = call or arguments.describe()
        except Inexpressible:
            return None
        route = None if q.dtype == torch.float64 else self._table.find(q.device.type, call.case)
        least_ms = 0 if arguments.attn_mask is None or q.is_cpu else _READING_A_MASK_MS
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
                    decision.has_run = True
                    self.calls[backend.label] += 1
                    self._cases[backend.label].setdefault(decision.call.case.id, decision.call.case)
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
