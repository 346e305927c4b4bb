"""A plain model of continuous batching with chunked prefill. docs/reference/workloads.md lists what it assumes."""

import heapq
import math
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from attnbench.plan.traces.request_log import RequestLog

STEP_S = 0.025
MOST_RUNNING = 256
_MOST_KEPT = 1024

Step = list[tuple[int, int]]  # each request's queries and keys


class StepRun(NamedTuple):
    """Steps in a row that serve the same requests."""

    has_prefill: bool
    length: int
    step_at: Callable[[int], Step]  # valid only until the next run is drawn


def replay(log: RequestLog, token_budget: int) -> Iterator[StepRun]:
    """Each step decodes one token of every running request, and spends the rest of its budget on the oldest prompts."""
    due = [*map(math.ceil, (log.arrival_s / STEP_S).round(6).tolist()), math.inf]  # the step by which each has arrived
    prompts, outputs = log.prompts.tolist(), log.outputs.tolist()
    decoding: list[tuple[int, int]] = []  # a heap of the step at which each is gone, and its keys minus the step
    chunks: Step = []
    now = waiting = prefilled = 0  # `waiting` is the oldest request whose prompt is not finished

    def step_at(offset: int) -> Step:
        return [*chunks, *sorted((1, keys + now + offset) for _, keys in decoding)]

    while decoding or waiting < len(prompts):
        now = now if decoding else max(now, int(due[waiting]))
        room, chunks, started = token_budget - len(decoding), [], []
        while room and due[waiting] <= now and len(decoding) + len(chunks) < MOST_RUNNING:
            tokens = min(room, prompts[waiting] - prefilled)
            room, prefilled = room - tokens, prefilled + tokens
            chunks.append((tokens, prefilled))
            if prefilled == prompts[waiting]:  # this step also gives its first token
                started.append((now + outputs[waiting], prefilled - now))
                waiting, prefilled = waiting + 1, 0
        next_arrival = due[waiting] if due[waiting] > now else math.inf
        length = 1 if chunks else int(min(decoding[0][0], next_arrival)) - now
        yield StepRun(bool(chunks), length, step_at)
        now += length
        for request in started:
            heapq.heappush(decoding, request)
        while decoding and decoding[0][0] <= now:
            heapq.heappop(decoding)


class StepSample:
    """Keeps each step with the same chance, which halves whenever too many are kept."""

    def __init__(self, seed: int) -> None:
        self.count = 0
        self._random, self._chance, self._next = random.Random(seed), 1.0, 0
        self._kept: list[Step] = []

    def add(self, run: StepRun) -> None:
        while self._next < self.count + run.length:
            self._kept.append(run.step_at(self._next - self.count))
            if len(self._kept) == _MOST_KEPT:
                self._kept, self._chance = self._random.sample(self._kept, _MOST_KEPT // 2), self._chance / 2
            skipped = math.log(1 - self._random.random()) / math.log1p(-self._chance) if self._chance < 1 else 0
            self._next += 1 + int(skipped)
        self.count += run.length

    def chosen(self, most: int) -> list[tuple[Step, int]]:
        """Returns steps with the number that each stands for.

        They are cut by size into groups of equal work, and each group gives the step nearest to its mean size.
        """
        total, before = sum(map(_size, self._kept)), 0
        groups: dict[int, list[Step]] = {}
        for index, step in enumerate(sorted(self._kept, key=_size)):
            groups.setdefault(most * before // total if len(self._kept) > most else index, []).append(step)
            before += _size(step)
        found, seen = [], 0
        for group in groups.values():
            mean = sum(map(_size, group)) / len(group)
            start, seen = self.count * seen // len(self._kept), seen + len(group)
            nearest = min((abs(_size(step) - mean), step) for step in group)[1]
            found.append((nearest, self.count * seen // len(self._kept) - start))
        return found


def _size(step: Step) -> int:
    """The number of visible scores for each head."""
    return sum(queries * keys - queries * (queries - 1) // 2 for queries, keys in step)
