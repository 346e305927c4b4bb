"""Who is fastest, and who ties."""

import collections

from attnbench.results.columns import Row
from attnbench.results.standing import interval_of, time_of

RUN_TO_RUN_NOISE = 0.01  # an interval from one run cannot see this


def ranked(rows: list[Row]) -> list[tuple[int, Row]]:
    """Returns the rows with their ranks, fastest first. A row that ties with its group's first row shares its rank."""
    ranks: list[tuple[int, Row]] = []
    leader = 0
    for position, row in enumerate(sorted(rows, key=time_of)):
        if ranks and not _ties(ranks[leader][1], row):
            leader = position
        ranks.append((leader + 1, row))
    return ranks


def places(rows: list[Row]) -> list[tuple[str, Row]]:
    """Ranks the rows like `ranked`, and writes a shared rank as =2."""
    ranks = ranked(rows)
    counts = collections.Counter(rank for rank, _ in ranks)
    return [(f"{'=' if counts[rank] > 1 else ''}{rank}", row) for rank, row in ranks]


def is_clearly_slower(row: Row, other: Row) -> bool:
    """Whether its whole interval lies above the other's."""
    return interval_of(row)[0] > interval_of(other)[1]


def _ties(faster: Row, slower: Row) -> bool:
    return not is_clearly_slower(slower, faster) or time_of(slower) <= time_of(faster) * (1 + RUN_TO_RUN_NOISE)
