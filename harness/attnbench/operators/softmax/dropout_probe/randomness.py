"""Tests of a dropout mask's rate and independence. Each bound is so wide that chance never reaches it."""

from collections.abc import Iterator
from typing import Any

from attnbench.operators.softmax.dropout_probe.repeats import AXES, pairs_to_compare
from attnbench.reference.arrays import Arrays

IGNORED = "dropout ignored"
_THRESHOLD_STEP = 2.0**-8  # FlashAttention compares 8 random bits with its threshold
_DEVIATIONS = 7
_CORRELATED = 1.25  # times the coincidences that independent masks have
_SPREAD_WITH_REPEATS = 3  # counts vary more by chance in a mask that repeats: twice as much with four copies
_IMPOSSIBLE = 1e-11
_SMALLEST_TILE = 16


def why_not_random(arrays: Arrays, dropped: Any, readable: Any, wanted: float, requests: list[range]) -> str | None:
    """Both arrays are boolean, (batch, heads, rows, keys). `dropped` is true only where `readable` is.

    One fault fails several of these tests, so those that prove their cause come first. `requests` are spans of rows.
    """
    xp = arrays.xp
    count, total = int(xp.count_nonzero(dropped)), int(xp.count_nonzero(readable))
    if not count and (1 - wanted) ** total < _IMPOSSIBLE:
        return IGNORED
    rate, alike = count / max(1, total), None
    for between, these, those in pairs_to_compare(arrays, dropped, readable, requests):
        one, other, both = dropped[these], dropped[those], readable[these] & readable[those]
        if are_alike(xp, one, other, both, rate):
            if not ((one ^ other) & both).any():
                return f"the dropout mask repeats between {between}"
            alike = alike or f"the dropout mask repeats between {between}, in part"
    spread = _SPREAD_WITH_REPEATS if alike else 1
    if abs(count - total * wanted) > _THRESHOLD_STEP * total + spread * _chance(total * wanted * (1 - wanted)):
        return f"dropout at a rate of {rate:.3g}, not {wanted:g}"
    by_axis = _counts_by_axis(dropped, readable)
    places = [(f"a {name}", *counts) for name, counts in by_axis.items()]
    places += [*_counts_at_edges(xp, dropped, readable), *_counts_by_tile(dropped, readable)]
    places += _counts_by_strip(arrays, by_axis)
    for place, counts, totals in places:
        if ((counts == totals) & (rate**totals < _IMPOSSIBLE)).any():
            return f"{place} is always lost"
    for place, counts, totals in places:
        if (abs(counts - totals * rate) > spread * _chance(totals * rate * (1 - rate))).any():
            return f"the dropout rate of {place} differs from that of the others"
    return alike


def are_alike(xp: Any, one: Any, other: Any, readable: Any, rate: float) -> bool:
    """Whether two masks have their rarer outcome in the same places far more often than by chance."""
    both = (one & other if rate <= 0.5 else ~(one | other)) & readable
    by_chance = int(xp.count_nonzero(readable)) * min(rate, 1 - rate) ** 2
    return bool(int(xp.count_nonzero(both)) > _CORRELATED * by_chance + _chance(2 * by_chance))


def _counts_by_axis(dropped: Any, readable: Any) -> dict[str, tuple[Any, Any]]:
    """The dropped and the readable weights along each axis."""
    others = {name: tuple(n for n in range(4) if n != axis) for axis, name in enumerate(AXES)}
    return {name: (dropped.sum(axes), readable.sum(axes)) for name, axes in others.items()}


def _counts_at_edges(xp: Any, dropped: Any, readable: Any) -> Iterator[tuple[str, Any, Any]]:
    for side, (own, beside) in {"first": (slice(1, None), slice(-1)), "last": (slice(-1), slice(1, None))}.items():
        edge = readable | False
        edge[..., own] &= ~readable[..., beside]
        count, total = (xp.asarray(xp.count_nonzero(x)) for x in (edge & dropped, edge))
        yield f"each row's {side} visible key", count, total
    offset = readable.shape[3] - readable.shape[2]
    count, total = (xp.asarray(xp.count_nonzero(x.diagonal(offset, 2, 3))) for x in (dropped, readable))
    yield "the diagonal", count, total


def _counts_by_tile(dropped: Any, readable: Any) -> Iterator[tuple[str, Any, Any]]:
    """A tile that a kernel loses looks dropped, and is too small a part of its rows and keys to show in them."""

    def summed(x: Any, side: int) -> Any:
        batch, heads, rows, keys = x.shape[0], x.shape[1], x.shape[2] // side, x.shape[3] // side
        return x[:, :, : rows * side, : keys * side].reshape(batch, heads, rows, side, keys, side).sum((3, 5))

    for side in (_SMALLEST_TILE, 2, 2):
        dropped, readable = summed(dropped, side), summed(readable, side)
        yield "a tile", dropped, readable


def _counts_by_strip(arrays: Arrays, by_axis: dict[str, tuple[Any, Any]]) -> Iterator[tuple[str, Any, Any]]:
    """The same rows, or keys, of all heads together. Unlike tiles, they cover decoding and a last, partial tile."""
    for name in ("row", "key"):
        counts = by_axis[name]
        for side in (_SMALLEST_TILE, 4 * _SMALLEST_TILE):
            padding = arrays.zeros((-len(counts[0]) % side,), "int64")
            count, total = (arrays.xp.concatenate([x, padding]).reshape(-1, side).sum(1) for x in counts)
            yield f"a tile of {name}s", count, total


def _chance(variance: Any) -> Any:
    """The constant covers the long tail of a small count."""
    return _DEVIATIONS * (variance**0.5 + 2)
