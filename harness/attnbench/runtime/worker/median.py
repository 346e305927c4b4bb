"""The median, and how sure it is."""

import math
from collections.abc import Sequence
from statistics import median  # bound before any plugin loads, as the clocks are
from typing import NamedTuple

FEWEST_SAMPLES = 6  # the fewest that have a 95% interval


class Estimate(NamedTuple):
    median: float
    low: float
    high: float

    @property
    def relative_width(self) -> float:
        return (self.high - self.low) / self.median if self.median else 0.0


def estimate(samples: Sequence[float]) -> Estimate:
    """The median with a 95% interval from order statistics, which assumes no distribution.

    With fewer than six samples, the interval is their range.
    """
    ordered, count = sorted(samples), len(samples)
    skipped, outside = 0, 1
    while 2 * (outside := outside + math.comb(count, skipped + 1)) / 2**count <= 0.05:
        skipped += 1
    return Estimate(median(ordered), ordered[skipped], ordered[-1 - skipped])
