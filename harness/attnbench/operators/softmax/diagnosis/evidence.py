"""Deciding whether a proposed cause accounts for a wrong output, and whether the output tells two causes apart."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.tensors import OUT
from attnbench.reference.expectation import norms

DECISIVE = 8.0  # noise gives this difference in `surprise` less than once in 3,000 times
_WORST_FIT = 0.5  # however wide the limit is
BETTER_BY = 4  # a cause must fit the worst row this much better than the right answer does
_WORSE_BY = 1.5  # no group of rows may fit it this much worse than the right answer
_UNEVEN = 0.05  # a cause may be this much stronger or weaker in one head
FEWEST_ROWS = 4
_ROW_GROUPS = 8
_SINGLE_STEP = 2.0**-17  # for outputs that are float32 whatever the case's dtype is
_TINY = 1e-30


def is_degenerate(right: SoftmaxExpectation) -> bool:
    """Whether the logits are equal, tied or too far apart to matter. Many mistakes then give the same output."""
    if right.strictness.is_gross or right.strictness.logits_are_tied:
        return True
    if right.visible_pairs == int((~right.empty_rows).sum()):
        return False  # each row sees one key, so no inputs would do better
    doubled = replace(right.case, phase="fwd", scale=2 * right.case.scale)
    return right.error(OUT.name, attend(right.arrays, doubled, right.inputs).values[OUT.name]) < right.format.epsilon


def is_designed(right: SoftmaxExpectation) -> bool:
    """Designed inputs put most of a row's weight on a few keys, so any change to the others looks like a factor."""
    return right.strictness.slack > 1


def is_too_little(right: SoftmaxExpectation, errors: Any) -> bool:
    """With large logits one or two keys decide a row, so any fault in a few rows looks like the loss of such a key."""
    return right.strictness.logits_are_large and int((errors > errors.max() / BETTER_BY).sum()) < FEWEST_ROWS


def most_left(before: Any) -> float:
    """The largest row error that a cause may leave of these."""
    return min(_WORST_FIT, float(before.max()) / BETTER_BY)


def is_rounding(expectation: SoftmaxExpectation, name: str, errors: Any) -> bool:
    """Whether each row is within the limit, and each group of rows is as close as plain attention's worst row."""
    limit = expectation.limit(name)
    usual = limit / (2 * expectation.strictness.slack)
    return float(errors.max()) <= limit and all(
        float(sizes.max()) <= usual + limit / count**0.5 / 2 for sizes, count in by_group(errors)
    )


def improves_everywhere(expectation: SoftmaxExpectation, name: str, before: Any, after: Any) -> bool:
    """Whether no group of rows is clearly closer to the right answer than to what the cause would give.

    `before` and `after` are the row errors against the right answer and against what the cause would give.
    """
    # Rounding may move one row toward the right answer by chance, but it does not move many rows the same way.
    chance, shared = max(expectation.limit(name) / 2, float(after.mean())), expectation.format.epsilon / 4
    return all(
        float((now - _WORSE_BY * was).max()) <= shared + chance / count**0.5
        for (was, _), (now, count) in zip(by_group(before), by_group(after), strict=True)
    )


def is_unrelated(left: Any, removed: Any) -> bool:
    """Whether the error that a cause leaves is noise, and not more or less of the same cause in some heads."""
    along, size = (left * removed).sum(-1), (removed * removed).sum(-1)
    across = ((left * left).sum(-1) * size - along * along).clip(0, None)  # the noise, which excludes what is tested
    by_chance = (across.sum(2) / max(1, left.shape[-1] - 1)) ** 0.5
    return bool((abs(along.sum(2)) <= _UNEVEN * size.sum(2) + 4 * by_chance).all())


def by_group(errors: Any) -> Iterator[tuple[Any, int]]:
    """The root mean square error in each head, in each row and in spans of rows, with the number of rows in each."""
    batch, heads, rows = errors.shape
    squares, step = errors * errors, -(-rows // _ROW_GROUPS)
    yield squares.mean(2) ** 0.5, rows
    yield squares.mean((0, 1)) ** 0.5, batch * heads
    for start in range(0, rows, step):
        span = squares[:, :, start : start + step]
        yield span.mean(2) ** 0.5, span.shape[2]


def distances(right: SoftmaxExpectation, name: str, got: Any, want: Any) -> Any:
    """Each row's absolute distance, which is infinite where it would be NaN."""
    xp = right.arrays.xp
    gaps = xp.where(got == want, 0.0, got - want)
    found = abs(gaps) if right.outputs[name].logarithmic else norms(gaps)
    return xp.where(xp.isnan(found), math.inf, found)


def surprise(right: SoftmaxExpectation, name: str, got: Any, want: Any) -> float:
    """The negative log-likelihood of `got`, if it is `want` plus noise of an unknown size in each row.

    Only differences between two values of `want` have a meaning.
    """
    size, width = (1.0, 1) if right.outputs[name].logarithmic else (norms(got), got.shape[-1])
    step = min(right.format.epsilon / 8, _SINGLE_STEP if right.outputs[name].dtype else math.inf)
    floor = (step * size) ** 2 + _TINY**2  # a row that is closer than this is only lucky
    return width / 2 * float(right.arrays.xp.log(distances(right, name, got, want) ** 2 + floor).sum())
