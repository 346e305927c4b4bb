"""A model's workloads, and their times on the host's clock."""

import copy
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from attnbench.runtime.worker.median import FEWEST_SAMPLES, Estimate, estimate

_BUDGET_S = 2.0
_TIGHT = 0.01


@dataclass(frozen=True)
class Step:
    """`run(prepare())`, of which only `run` is timed."""

    run: Callable[[Any], object]
    prepare: Callable[[], Any] = lambda: None

    def __call__(self) -> None:
        self.run(self.prepare())


def step_of(model: Any, workload: str, batch: int, seq: int) -> Step:
    ids = torch.randint(model.config.vocab_size, (batch, seq), device=model.device)
    if workload == "train":
        return Step(lambda _: model(ids, labels=ids, use_cache=False).loss.backward(), model.zero_grad)
    # As `generate` does it: logits for the last token alone.
    parameters = inspect.signature(model.forward).parameters
    last = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
    if workload == "prefill":
        return Step(lambda _: model(ids, use_cache=True, **last))
    name = "cache" if "cache" in parameters else "past_key_values"  # as transformers called it until recently
    cache = getattr(model(ids[:, :-1], use_cache=True, **last), name)
    return Step(lambda own: model(ids[:, -1:], use_cache=True, **{name: own}), lambda: copy.deepcopy(cache))


def timed(
    step: Step, use_attention: Callable[[bool], None], synchronize: Callable[[], None]
) -> tuple[Estimate, int, float]:
    """Returns the step's time in ms, its number of samples, and its time without attention. The two are interleaved."""

    def once(with_attention: bool) -> float:
        use_attention(with_attention)
        state = step.prepare()
        synchronize()
        started = time.perf_counter()
        step.run(state)
        synchronize()
        return (time.perf_counter() - started) * 1e3

    once(True)
    samples: list[float] = []
    idle: list[float] = []
    deadline = time.perf_counter() + _BUDGET_S
    while len(samples) < FEWEST_SAMPLES or (
        time.perf_counter() < deadline and estimate(samples).relative_width > _TIGHT
    ):
        idle.append(once(False))
        samples.append(once(True))
    return estimate(samples), len(samples), estimate(idle).median


class _Idle(torch.autograd.Function):  # type: ignore[misc]
    """It passes a gradient to each input, so that the projections' backward passes still run."""

    @staticmethod
    def forward(context: Any, q: Any, k: Any, v: Any) -> Any:
        context.shapes = q.shape, k.shape, v.shape
        return q[..., :1].expand(-1, -1, -1, v.shape[3]).transpose(1, 2).contiguous()

    @staticmethod
    def backward(context: Any, dout: Any) -> tuple[Any, ...]:
        return tuple(dout[:1, :1, :1, :1].expand(shape) for shape in context.shapes)


def idle_attention(module: Any, q: Any, k: Any, v: Any, *arguments: Any, **keywords: Any) -> tuple[Any, None]:
    """Only writes a result of the right shape, as any kernel must. This gives a lower bound on the step's time."""
    return _Idle.apply(q, k, v), None
