"""Rests are taken by evidence. The card here is a model, whose true time is known."""

import contextlib
from types import SimpleNamespace

import pytest

from attnbench.problem.conditions import Conditions
from attnbench.runtime.devices.base import Sample
from attnbench.runtime.worker.timing import Timing

RESTED_MS = 2.0


class Card:
    """The timer and the runtime at once. After so many calls without a rest, it slows by a tenth."""

    name, needs_rests, sampling_budget_s = "model", True, 60

    def __init__(self, stamina):
        self.stamina, self.unrested, self.rests = stamina, 0, 0

    @contextlib.contextmanager
    def recording(self):
        self.samples = []
        yield self.samples

    def begin(self):
        self.samples.append(Sample(RESTED_MS * (1.1 if self.unrested >= self.stamina else 1)))
        self.unrested += 1

    def end(self, rest):
        rest()

    def rest(self, busy_s):
        self.unrested, self.rests = 0, self.rests + 1


def timed(card, rests):
    def nothing(*arguments):
        return None

    program = SimpleNamespace(untimed=nothing, timed=nothing)
    bound = SimpleNamespace(
        runtime=card, program=program, inputs={}, vary_inputs=nothing, finish=nothing, agrees=lambda *_: True
    )
    return Timing(bound, 0, Conditions("rested", "warm"), rests).device_figures(card)


@pytest.mark.parametrize("stamina", [1, 2, 3, 5])
def test_a_card_that_slows_is_rested_and_gives_its_rested_time(stamina):
    times = timed(card := Card(stamina), rests=False)
    assert (times.time_ms, times.time_high_ms) == (RESTED_MS, RESTED_MS)
    assert card.rests == times.samples


@pytest.mark.parametrize(("always", "rests"), [(False, 0), (True, 6)])
def test_a_card_that_keeps_its_speed_is_rested_only_on_request(always, rests):
    times = timed(card := Card(stamina=1000), rests=always)
    assert (times.time_ms, times.samples, card.rests) == (RESTED_MS, 6, rests)
