"""Takes the attention calls of one step of a model to the judge."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from attnbench.errors import InputError, WrongResult
from attnbench.integrations.calls import AttentionCall, Inexpressible
from attnbench.integrations.judging import CallJudge
from attnbench.integrations.transformers_calls import TransformersCalls, intercepted
from attnbench.integrations.transformers_interface import Attention
from attnbench.whole_model import building, steps

_READABLE = ("eager", "sdpa")  # the other implementations get their masks in formats of their own


class StepChecker:
    """Judges the first call of each kind in a step, and the step's last call."""

    def __init__(self, idle_step: Callable[[], None]) -> None:
        """Learns what each call should compute, from a step whose attention is idle and gets SDPA's masks."""
        self._described: list[AttentionCall | str] = []  # a string says why the call cannot be described
        calls = TransformersCalls()

        def describing(*arguments: Any, **keywords: Any) -> Any:
            try:
                call = calls.describe(*arguments, **keywords)
                weights = {name: x.detach() for name, x in call.tensors.items() if name not in ("q", "k", "v")}
                self._described.append(replace(call, tensors=weights))
            except Inexpressible as error:
                self._described.append(str(error))
            return steps.idle_attention(*arguments, **keywords)

        with intercepted(lambda _: describing):
            idle_step()
        if not self._described:
            raise InputError(f"{building.NO_INTERFACE} `attnbench compare --model` times its attention.")

    def check(self, step: Callable[[], None], judge: CallJudge, implementation: str | None) -> None:
        """`implementation` is one of transformers' own, or None for a plugin, which calls `judge` by itself."""
        numbers, calls = itertools.count(), TransformersCalls(implementation or "sdpa")

        def judging(attention: Attention, module: Any, q: Any, k: Any, v: Any, *rest: Any, **keywords: Any) -> Any:
            def attend(tensors: dict[str, Any]) -> Any:
                own = keywords | ({"indices": tensors["indices"]} if "indices" in tensors else {})
                return attention(module, *(tensors[name] for name in "qkv"), *rest, **own)[0].transpose(1, 2)

            if (number := next(numbers)) == len(self._described) - 1:
                judge.forget()
            try:
                if implementation in _READABLE:  # these two get a sparse model's selected keys from the mask alone
                    read = {name: value for name, value in keywords.items() if name != "indices"}
                    call = calls.describe(module, q, k, v, *rest, **read)
                    judge.check(call, attend, takes_weights=False)
                elif implementation:
                    if isinstance(known := self._described[number], str):
                        raise Inexpressible(known)
                    call = replace(known, tensors={"q": q, "k": k, "v": v} | known.tensors)
                    judge.check(call, attend, takes_weights=False)
                return attention(module, q, k, v, *rest, **keywords)
            except WrongResult as error:
                raise WrongResult(f"{error}, in call {number}") from None

        with intercepted(lambda attention: functools.partial(judging, attention)):
            step()
