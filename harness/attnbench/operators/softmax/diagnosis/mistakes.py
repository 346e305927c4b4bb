"""The usual mistakes, each as the attention that it computes instead."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.features.base import Mistake
from attnbench.operators.softmax.masks import Mask
from attnbench.operators.softmax.masks.base import moved
from attnbench.operators.softmax.masks.causal import Band, Causal, CausalTopLeft, Window
from attnbench.operators.softmax.masks.custom import Custom
from attnbench.operators.softmax.masks.documents import Documents
from attnbench.operators.softmax.masks.none import NoMask
from attnbench.operators.softmax.masks.padding import LeftPadding, Padding
from attnbench.problem.case import changed
from attnbench.problem.definitions import Tensors
from attnbench.problem.properties import default_scale
from attnbench.reference.arrays import Arrays
from attnbench.reference.location import TILE_SIZES

_WIDTH_OFFSETS = (*range(1, 9), 16, 32, 64, 128)


@dataclass(frozen=True, eq=False, repr=False)
class Rule(Mask):
    kind = "rule"

    rule: Callable[..., Any]
    right: Mask  # a stop-gradient, and the queries' positions, stay as they are there
    bounds: Callable[[range], list[range]] | None = None  # the rule's `_keys_for`; without it, a query may see any key

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return self.rule(b, h, i, j)

    def position(self, i: Any) -> Any:
        return self.right.position(i)

    def _within_request(self, i: Any, j: Any) -> tuple[Any, Any]:
        return self.right._within_request(i, j)

    def _keys_for(self, rows: range) -> list[range]:
        return self.bounds(rows) if self.bounds else super()._keys_for(rows)

    def _closed_prefix(self) -> int:
        return self.right._closed_prefix()


def mask_mistakes(case: SoftmaxCase) -> Iterator[Mistake]:
    mask, lengths = case.mask, (case.seq, case.kv_seq)
    right, position = _beyond_the_case(mask), mask.position

    def masked(cause: str, rule: Callable[..., Any], bounds: Callable[[range], list[range]] | None = None) -> Mistake:
        return Mistake(cause, replace(case, mask=Rule(*lengths, rule, mask, bounds)))

    def instead(cause: str, other: Mask) -> Mistake:
        return masked(cause, other.visible, other._keys_for)

    def shifted(cause: str, n: int) -> Mistake:
        return masked(cause, lambda b, h, i, j: right(b, h, i + n, j), lambda rows: mask._keys_for(moved(rows, n)))

    def only(cause: str, start: int, stop: int, families: tuple[str, ...], is_decoy: bool = False) -> Mistake:
        lost = masked(cause, lambda b, h, i, j: right(b, h, i, j) & (j >= start) & (j < stop), mask._keys_for)
        return replace(lost, families=families, is_decoy=is_decoy)

    yield instead("mask ignored", NoMask(*lengths))
    if mask.kind == "causal":
        yield instead("the other causal alignment: top-left, not bottom-right", CausalTopLeft(*lengths))
    elif mask.kind == "causal-top-left":
        yield instead("the other causal alignment: bottom-right, not top-left", Causal(*lengths))
    else:
        yield instead(f"a causal mask in place of {mask.kind}", Causal(*lengths))
        yield instead(f"a top-left causal mask in place of {mask.kind}", CausalTopLeft(*lengths))
        yield shifted("the other causal alignment: top-left, not bottom-right", case.seq - case.kv_seq)
    if mask.kind == "left-padding":
        on_the_right, causal = Padding(*lengths, mask.lengths).visible, Causal(*lengths).visible
        yield masked("the padding taken to be on the right", lambda *where: on_the_right(*where) & causal(*where))
        yield masked("the padding hidden, but no causal mask", lambda b, h, i, j: right(b, h, i * 0 + case.seq - 1, j))
    for n, is_decoy in _offsets(_WIDTH_OFFSETS):
        for cause, family, other in _other_widths(mask, n):
            yield replace(instead(cause, other), families=(family,), is_decoy=is_decoy)
    for n, is_decoy in _offsets((1, 2)):
        family = f"mask diagonal too far to the {'right' if n > 0 else 'left'}"
        yield replace(shifted(f"mask diagonal off by {n:+}", n), families=(family,), is_decoy=is_decoy)
    yield masked("mask inverted", lambda b, h, i, j: ~right(b, h, i, j))
    yield masked("mask transposed", lambda b, h, i, j: right(b, h, j - position(0), position(i)), _transposed(mask))
    yield masked(
        "the first batch element's mask used for all", lambda b, h, i, j: right(b * 0, h, i, j), mask._keys_for
    )
    first, last = "first key lost, and perhaps others after it", "last key lost, and perhaps others before it"
    yield only("first key lost", 1, case.kv_seq, (first,))
    yield only("first 2 keys lost", 2, case.kv_seq, (first,), is_decoy=True)
    for count in (1, 2, 3):
        yield only(
            f"last {count} keys lost" if count > 1 else "last key lost", 0, case.kv_seq - count, (last,), count > 1
        )
    for end in sorted({case.kv_seq // tile * tile for tile in TILE_SIZES} - {0, case.kv_seq}):
        families = (f"last partial tile of keys lost, from about key {end}", last)
        for stop in range(end - 1, min(end + 2, case.kv_seq)):
            yield only(f"last partial tile of keys lost, from key {stop}", 0, stop, families, is_decoy=stop != end)


def _offsets(sizes: tuple[int, ...]) -> list[tuple[int, bool]]:
    """These offsets in both directions, and their neighbours, each with whether it is only a decoy."""
    nearby = sorted({size + n for size in sizes for n in (-1, 0, 1)} - {0})
    return [(sign * size, size not in sizes) for size in nearby for sign in (1, -1)]


def _transposed(mask: Mask) -> Callable[[range], list[range]] | None:
    """Bounds for the transpose of a mask whose queries see only nearby keys."""
    match mask:
        case Window():
            reach = mask.window
        case Band():
            reach = max(mask.left, mask.right)
        case Documents():
            reach = max(mask.lengths)
        case _:
            return None
    return Band(mask.seq, mask.kv_seq, reach, reach)._keys_for


def _beyond_the_case(mask: Mask) -> Callable[..., Any]:
    """Mistakes ask about queries and keys that do not exist, for which a mask's tables have no entry."""
    if not (isinstance(mask, Custom) and getattr(mask._rule, "tables", None)):
        return mask.visible
    return lambda b, h, i, j: mask.visible(b, h, i.clip(0, mask.seq - 1), j.clip(0, mask.kv_seq - 1))


def _other_widths(mask: Mask, n: int) -> Iterator[tuple[str, str, Mask]]:
    """The mask with n more keys on a side, after its cause and its family."""
    how = "too wide" if n > 0 else "too narrow"
    if isinstance(mask, Window) and mask.window + n > 0:
        yield f"window off by {n:+}: {mask.window + n} keys", f"window {how}", replace(mask, window=mask.window + n)
    if isinstance(mask, LeftPadding) and min(mask.lengths) + n > 0:
        other: Mask = replace(mask, lengths=tuple(length + n for length in mask.lengths))
        yield f"the number of real keys is off by {n:+}", f"too {'little' if n > 0 else 'much'} padding", other
    if isinstance(mask, Band):
        for side, left, right in (("the left", n, 0), ("the right", 0, n), ("both sides", n, n)):
            other = replace(mask, left=mask.left + left, right=mask.right + right)
            if min(other.left, other.right) >= 0:
                yield f"band off by {n:+} on {side}: {other}", f"band {how} on {side}", other


def score_mistakes(case: SoftmaxCase) -> Iterator[Mistake]:
    for feature in features_of(case):
        yield from feature.mistakes(case)
    if case.stop_gradient:
        yield Mistake("stop-gradient ignored", changed(case, stop_gradient=False))


def usual_scales(case: SoftmaxCase) -> dict[str, float]:
    return {
        "no scale": 1.0,
        "the default scale": default_scale(case.head_dim),
        "1 / head_dim": 1 / case.head_dim,
        "the scale applied twice": case.scale**2,
        "the scale's inverse": 1 / case.scale,
        "exp2 without log2(e)": case.scale * math.log(2),
        "log2(e) without exp2": case.scale / math.log(2),
    }


def scale_mistake(case: SoftmaxCase, scale: float, name: str = "") -> Mistake:
    known_as = f" ({name})" if name else ""
    return Mistake(f"a different scale: {scale:.4g}{known_as}, not {case.scale:.4g}", replace(case, scale=scale))


def indexing_mistakes(arrays: Arrays, case: SoftmaxCase) -> Iterator[Mistake]:
    """These rearrange the inputs, so they explain the output alone, and no gradient."""

    def keys_through(change: Callable[[Any], Any]) -> Callable[[Tensors], Tensors]:
        return lambda inputs: inputs | {name: change(inputs[name]) for name in "kv"}

    def padded(length: int) -> Callable[[Any], Any]:
        def pad(x: Any) -> Any:
            longer = arrays.zeros((*x.shape[:2], length, x.shape[3]), "float32")
            longer[:, :, : case.kv_seq] = x
            return longer

        return pad

    if case.seq % case.kv_seq == 0 and not (case.packed or case.top_k or case.dropout):
        swapped = replace(case, heads=case.seq, kv_heads=case.kv_seq, seq=case.heads, kv_seq=case.kv_heads)
        for mask in (NoMask, CausalTopLeft):
            yield Mistake(
                "heads and sequence swapped (check LAYOUT)",
                replace(swapped, mask=mask(swapped.seq, swapped.kv_seq)),
                lambda inputs: {name: x.swapaxes(1, 2) for name, x in inputs.items()},
                swaps_axes=True,
            )
    if 1 < case.kv_heads < case.heads:
        order = arrays.arange(0, case.heads) % case.kv_heads
        ungrouped = replace(case, kv_heads=case.heads)
        yield Mistake("grouped heads mapped round-robin", ungrouped, keys_through(lambda x: x[:, order]))
    if case.kv_heads > 1:
        single = replace(case, kv_heads=1)
        yield Mistake("every head reads the first key/value head", single, keys_through(lambda x: x[:, :1]))
    if case.batch > 1:
        first = keys_through(lambda x: arrays.xp.broadcast_to(x[:1], x.shape))
        yield Mistake("every batch element reads the first one's keys and values", case, first)
    if case.head_dim == case.value_dim:
        yield Mistake("k and v swapped", case, lambda inputs: inputs | {"k": inputs["v"], "v": inputs["k"]})
    if case.packed:
        return
    if case.top_k and not (case.top_k_block or case.bias):  # a masked load gives zeros, whose score is 0 and not -inf
        end, pad = case.kv_seq, keys_through(padded(case.kv_seq + 1))
        yield Mistake(
            "the index -1 read as a key: one of zeros",
            replace(case, kv_seq=end + 1, mask=Rule(case.seq, end + 1, lambda b, h, i, j: j >= 0, case.mask)),
            lambda inputs: pad(inputs) | {"indices": inputs["indices"] % (end + 1)},
        )
    for length in sorted({-(-case.kv_seq // tile) * tile for tile in TILE_SIZES} - {case.kv_seq}):
        extended = Rule(case.seq, length, _beyond_the_case(case.mask), case.mask, case.mask._keys_for)
        longer = replace(case, kv_seq=length, mask=extended)
        cause = f"keys padded to {length}, and the padding not masked"
        yield Mistake(
            cause, longer, keys_through(padded(length)), families=("keys padded, and the padding not masked",)
        )
