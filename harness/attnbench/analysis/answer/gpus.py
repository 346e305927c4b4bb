"""One kind of GPU against another, where both ran the same backend on the same case."""

import statistics
from dataclasses import dataclass

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.grouping import grouped
from attnbench.results.columns import Row, key_of
from attnbench.results.standing import time_of
from attnbench.results.wording import count_of


@dataclass(frozen=True)
class GpuComparison:
    sweep: Sweep
    base: Sweep  # that of the first GPU in the files
    speedups: list[tuple[Row, float]]  # for rows of `sweep`

    def __str__(self) -> str:
        ratios = [ratio for _, ratio in self.speedups]
        mean, pairs = statistics.geometric_mean(ratios), count_of(len(ratios), "pair")
        return (
            f"{self.sweep.setup.device} is {mean:.2f}× as fast as {self.base.setup.device}: "
            f"the geometric mean of {pairs} of rows, from {min(ratios):.2f}× to {max(ratios):.2f}×."
        )


def gpu_comparisons(sweeps: list[Sweep]) -> list[GpuComparison]:
    found = []
    for base, *others in grouped(
        sweeps, lambda it: (it.scenario, it.operator, it.setup._replace(device=None))
    ).values():
        times = {key_of(row): time_of(row) for row in base.timed} if others else {}
        for sweep in others:
            if speedups := [(row, times[key_of(row)] / time_of(row)) for row in sweep.timed if key_of(row) in times]:
                found.append(GpuComparison(sweep, base, speedups))
    return found
