"""Tests of a dropout mask's rate and independence. Each bound is so wide that chance never reaches it."""

import math
from collections.abc import Iterator
from typing import Any

_AXES = ("batch elements", "heads", "rows", "keys")
_THRESHOLD_STEP = 2.0**-8  # FlashAttention compares 8 random bits with its threshold
_DEVIATIONS = 7
_CORRELATED = 1.25  # times the coincidences that independent masks have


def why_not_random(xp: Any, dropped: Any, readable: Any, wanted: float) -> str | None:
    """Both arrays are boolean, (batch, heads, rows, keys). `dropped` is true only where `readable` is."""
    count, total = int(xp.count_nonzero(dropped)), int(xp.count_nonzero(readable))
    if not count and total * wanted > _DEVIATIONS**2:
        return "dropout ignored"
    if abs(count - total * wanted) > _THRESHOLD_STEP * total + _chance(total * wanted * (1 - wanted)):
        return f"dropout at a rate of {count / total:.3g}, not {wanted:g}"
    rate = count / max(1, total)
    for axis, name in enumerate(_AXES):
        for shift in _shifts(dropped.shape[axis]):
            these, those = ((*[slice(None)] * axis, span) for span in (slice(shift, None), slice(-shift)))
            if are_alike(xp, dropped[these], dropped[those], readable[these] & readable[those], rate):
                return f"the dropout mask repeats between {name}" + (f" that are {shift} apart" if shift > 1 else "")
    for axis, name in enumerate(_AXES):
        others = tuple(n for n in range(4) if n != axis)
        counts, totals = dropped.sum(others), readable.sum(others)
        if (abs(counts - totals * rate) > _chance(totals * rate * (1 - rate))).any():
            return f"the dropout rate differs between {name}"
    return None


def are_alike(xp: Any, one: Any, other: Any, readable: Any, rate: float) -> bool:
    """Whether two masks have their rarer outcome in the same places far more often than by chance."""
    both = (one & other if rate <= 0.5 else ~(one | other)) & readable
    by_chance = int(xp.count_nonzero(readable)) * min(rate, 1 - rate) ** 2
    return bool(int(xp.count_nonzero(both)) > _CORRELATED * by_chance + _chance(2 * by_chance))


def _chance(variance: Any) -> Any:
    """The constant covers the long tail of a small count."""
    return _DEVIATIONS * (variance**0.5 + 2)


def _shifts(length: int) -> Iterator[int]:
    """Neighbours, and the sizes of tiles."""
    return (shift for shift in (1, 2, 3, *(2**n for n in range(2, int(math.log2(length)) + 1))) if shift < length)
