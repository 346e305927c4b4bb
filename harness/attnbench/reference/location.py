"""Saying where the wrong rows are."""

import bisect
import itertools
import math
from typing import Any

TILE_SIZES = (16, 32, 64, 128, 256)  # that kernels use
_MOST_SPANS = 3


def describe_rows(name: str, bad: Any, values: Any, lengths: tuple[int, ...]) -> str:
    """`bad` marks the rows, by batch element, head and row, in which `values` is wrong. `lengths` are of requests."""
    count, total = int(bad.sum()), math.prod(bad.shape)
    state = "NaN" if (values[bad] != values[bad]).any() else "zero" if not (values[bad] != 0).any() else "wrong"
    if count == total:
        return f"{name} is {state} in every row"
    batch, heads, rows = (_marked(bad, axis) for axis in range(3))
    places = [
        _spans(label, marked)
        for label, marked, size in zip(("batch", "head", "row"), (batch, heads, rows), bad.shape, strict=True)
        if len(marked) < size
    ]
    seq = bad.shape[2]
    if len(rows) > 1 and any(rows == list(range(seq // tile * tile or seq, seq)) for tile in TILE_SIZES):
        places[-1] += ", only the last partial tile"
    if lengths:
        ends = list(itertools.accumulate(lengths))
        places.append(_spans("request", sorted({bisect.bisect(ends, row) for row in rows})))
    return f"{name} is {state} in {count} of {total} rows" + (f" ({', '.join(places)})" if places else "")


def _marked(bad: Any, axis: int) -> list[int]:
    flags = bad.swapaxes(0, axis).reshape(bad.shape[axis], -1).any(1)
    return [index for index, flag in enumerate(flags.tolist()) if flag]


def _spans(label: str, marked: list[int]) -> str:
    present = set(marked)
    starts = [index for index in marked if index - 1 not in present]
    ends = [index for index in marked if index + 1 not in present]
    if len(starts) > _MOST_SPANS:
        return f"some of {label}s {marked[0]}-{marked[-1]}" if label != "batch" else "some batch elements"
    spans = " and ".join(
        str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)
    )
    return f"{label}{'s' if len(marked) > 1 and label != 'batch' else ''} {spans}"
