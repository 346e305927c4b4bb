"""How a row's longest kernel was launched."""

import math
import re
from dataclasses import dataclass

from attnbench.analysis.investigation.kernels import main_kernel
from attnbench.results.columns import Row, split_list

_SIZES = r"(\d{1,12}(?:x\d{1,12}){2})"
_LAUNCH = re.compile(rf"grid={_SIZES} block={_SIZES} registers=(\d{{1,9}}) shared=(\d{{1,12}})")


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    registers: int  # for each thread
    shared_bytes: int  # for each block
    sm_count: int | None  # of the GPU

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def fill(self) -> float | None:
        """The most of the GPU's multiprocessors that it can occupy, since a block runs on one."""
        return min(1, self.blocks / self.sm_count) if self.sm_count else None


def main_launch(row: Row) -> Launch | None:
    launches = dict(zip(split_list(row["kernels"]), split_list(row["kernel_launches"]), strict=False))
    if not (found := _LAUNCH.fullmatch(launches.get(main_kernel(row) or "", ""))):
        return None
    grid, block = (tuple(map(int, sizes.split("x"))) for sizes in found.groups()[:2])
    return Launch(grid, block, int(found[3]), int(found[4]), row["sm_count"])
