"""Who is fastest, who ties, and who ran the same kernel."""

import collections

from attnbench.results.columns import Row, split_list
from attnbench.results.standing import interval_of, time_of

_RUN_TO_RUN_NOISE = 0.01  # an interval from one run cannot see this
_MAIN_KERNEL_SHARE = 0.1
_TELLING_NAME = 48  # generated kernels with short names, such as "fusion", share the name and nothing else


def ranked(rows: list[Row]) -> list[tuple[int, Row]]:
    """Fastest first. A row shares the rank of the first row of its group, if it cannot be told from that row."""
    ranks: list[tuple[int, Row]] = []
    leader = 0
    for position, row in enumerate(sorted(rows, key=time_of)):
        if ranks and not _ties(ranks[leader][1], row):
            leader = position
        ranks.append((leader + 1, row))
    return ranks


def places(rows: list[Row]) -> list[tuple[str, Row]]:
    """As `ranked`, with a shared rank written as =2."""
    ranks = ranked(rows)
    counts = collections.Counter(rank for rank, _ in ranks)
    return [(f"{'=' if counts[rank] > 1 else ''}{rank}", row) for rank, row in ranks]


def same_kernel_as(row: Row, others: list[Row]) -> Row | None:
    kernels = _main_kernels(row)
    if not kernels or not all(map(is_telling_name, kernels)):
        return None
    return next(
        (other for other in others if other["backend"] != row["backend"] and _main_kernels(other) == kernels), None
    )


def is_telling_name(kernel: str) -> bool:
    return len(kernel) >= _TELLING_NAME


def is_clearly_slower(row: Row, other: Row) -> bool:
    """Whether its whole interval lies above the other's."""
    return interval_of(row)[0] > interval_of(other)[1]


def _ties(faster: Row, slower: Row) -> bool:
    return not is_clearly_slower(slower, faster) or time_of(slower) <= time_of(faster) * (1 + _RUN_TO_RUN_NOISE)


def _main_kernels(row: Row) -> set[str]:
    pairs = zip(split_list(row["kernels"]), split_list(row["kernel_ms"]), strict=False)
    return {name for name, time in pairs if float(time) >= _MAIN_KERNEL_SHARE * time_of(row)}
