"""Where a dropout mask may repeat. A wrong stride in a generator's offset gives two places the same random numbers."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from attnbench.reference.arrays import Arrays

AXES = ("batch element", "head", "row", "key")
_CORNER = (2, 16, 64, 512)  # the part of the mask in which every shift is tried
_TILES = (32, 64, 128)
_MIRRORED = 128  # the side of the square that is compared with its transpose

Index = tuple[Any, ...]  # slices, or arrays of indices


def pairs_to_compare(
    arrays: Arrays, dropped: Any, readable: Any, requests: list[range]
) -> Iterator[tuple[str, Index, Index]]:
    """Yields pairs of equally large parts of the mask, each after a phrase that says what they are."""
    if len(requests) > 1:
        longest = sorted(requests, key=len)[-2:]
        rows = (slice(one.start, one.start + len(longest[0])) for one in longest)
        these, those = ((slice(None), slice(None), span) for span in rows)
        yield "requests", these, those
    for shift in itertools.chain(_usual_shifts(dropped.shape), _likeliest_shifts(arrays, dropped, readable)):
        yield _described(shift), _overlap(shift), _overlap([-n for n in shift])
    for axis in (0, 2):  # an offset such as `row * key` is the same when the two are swapped
        side = min(*dropped.shape[axis : axis + 2], _MIRRORED)
        low, high = (arrays.indices(x.tolist()) for x in np.triu_indices(side, 1))
        before, names = (slice(None),) * axis, " and ".join(AXES[axis : axis + 2])
        yield f"each weight and the one with {names} swapped", (*before, low, high), (*before, high, low)


def _overlap(shift: list[int]) -> Index:
    return tuple(slice(n, None) if n >= 0 else slice(n) for n in shift)


def _usual_shifts(shape: tuple[int, ...]) -> Iterator[list[int]]:
    """Yields shifts by neighbours and the sizes of tiles: along one axis, and then along the diagonals of tiles."""
    for axis, length in enumerate(shape):
        for step in (1, 2, 3, *(2**n for n in range(2, length.bit_length()))):
            if step < length:
                yield [step * (n == axis) for n in range(4)]
    for rows, keys, sign in itertools.product(_TILES, _TILES, (1, -1)):
        if rows < shape[2] and keys < shape[3] and max(rows, keys) <= 2 * min(rows, keys):
            yield [0, 0, rows, sign * keys]


def _likeliest_shifts(arrays: Arrays, dropped: Any, readable: Any) -> Iterator[list[int]]:
    """Yields shifts along any axes, at the peak of the mask's autocorrelation.

    That wraps around, so each step may go either way.
    """
    batch, heads, rows, keys = _CORNER
    corner = (slice(batch), slice(heads), slice(-rows, None))
    seen = arrays.to_host(readable[corner])
    if not seen.any():
        return
    end = int(seen.any((0, 1, 2)).nonzero()[0][-1]) + 1
    seen, lost = (x[..., max(0, end - keys) : end] for x in (seen, arrays.to_host(dropped[corner])))
    spectrum = np.fft.rfftn((lost - seen * lost.sum() / seen.sum()).astype("float32"))
    correlation = np.fft.irfftn(abs(spectrum) ** 2, seen.shape, range(4))
    correlation[0, 0, 0, 0] = -np.inf
    peak = map(int, np.unravel_index(correlation.argmax(), seen.shape))
    ways = [(step, step - length) if step else (0,) for step, length in zip(peak, seen.shape, strict=True)]
    yield from (list(shift) for shift in itertools.product(*ways) if any(shift))


def _described(shift: list[int]) -> str:
    steps = [(name, step) for name, step in zip(AXES, shift, strict=True) if step]
    if len(steps) > 1:
        sign = 1 if steps[0][1] > 0 else -1
        return "each weight and the one at " + ", ".join(f"{name} {sign * step:+}" for name, step in steps)
    ((name, step),) = steps
    return f"{name}s" + (f" that are {abs(step)} apart" if abs(step) > 1 else "")
