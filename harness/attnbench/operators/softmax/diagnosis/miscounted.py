"""Finding one or two keys that a kernel loses or leaks, under noise that is larger than rounding."""

from dataclasses import replace
from typing import Any, NamedTuple

from attnbench.operators.softmax.diagnosis.evidence import is_too_little
from attnbench.operators.softmax.diagnosis.mistakes import Rule
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.reference.tiles import Part
from attnbench.operators.softmax.tensors import OUT
from attnbench.reference.expectation import norms

_CLEARLY = 0.25  # of a row's squared error is left by keys that explain it
_CERTAINLY = 0.02  # of the worst row's is left by keys that are named
_ROWS = 3
_KEYS = 6
_CONFIRMING_ROWS = 12


class MiscountedRow(NamedTuple):
    row: int  # a flat index
    keys: list[int]
    share_left: float  # of the squared error, relative to what chance would leave


def worst_rows(errors: Any, limit: float) -> list[int]:
    """A few of the rows that are past the limit, as flat indices."""
    errors = errors.reshape(-1)
    return [int(row) for row in (-errors).argsort()[:_ROWS] if errors[row] > limit]


def miscounted_rows(right: SoftmaxExpectation, got: Any, errors: Any) -> list[MiscountedRow]:
    """The worst rows that lost or leaked keys explain, or none unless that is most of them."""
    past = worst_rows(errors, right.limit(OUT.name))
    found = list(filter(None, (_miscounted_keys(right, got, row) for row in past)))
    return found if 2 * len(found) > len(past) else []


def shared_miscount(right: SoftmaxExpectation, got: Any, errors: Any, found: MiscountedRow) -> str | None:
    """Any fault can take the weight off one key of one row, so the same keys must explain the other bad rows too."""
    if found.share_left > _CERTAINLY or is_too_little(right, errors):
        return None
    errors, seq = errors.reshape(-1), right.case.seq
    bad = (-errors).argsort()[: int((errors > errors.max() / 3).sum())]
    rows = [int(row) for row in bad[:: -(-len(bad) // _CONFIRMING_ROWS)]]

    def explains(row: int, moves: bool) -> bool:
        """With `moves`, the keys keep their distance from the query."""
        keys = [key + moves * (row % seq - found.row % seq) for key in found.keys]
        target = _row_of(right, got, row)
        honest = norms(target - _row_of(right, right.values[OUT.name], row))
        return bool(norms(target - _with_toggled(right, row, keys)) ** 2 < _CLEARLY * honest**2)

    if not any(all(explains(row, moves) for row in rows) for moves in (False, True)):
        return None
    return f"a key is lost or leaked: key {' and '.join(map(str, found.keys))}, in row {found.row % seq}"


def _miscounted_keys(right: SoftmaxExpectation, got: Any, row: int) -> MiscountedRow | None:
    """Whether losing or leaking one or two keys explains the row. Each moves it to or from that key's value."""
    case = right.case
    b, h = divmod(row // case.seq, case.heads)
    values = right.arrays.cast(right.inputs["v"][b, h // case.group], "float64")
    target, answer = _row_of(right, got, row), _row_of(right, right.values[OUT.name], row)
    toggled: list[int] = []
    honest = float(norms(target - answer)) ** 2
    for count in (1, 2):
        alignment = abs((values - answer) @ (target - answer)) / norms(values - answer).clip(1e-30, None)
        trials = [[*toggled, int(key)] for key in (-alignment).argsort()[:_KEYS]]
        answers = ((keys, _with_toggled(right, row, keys)) for keys in trials)
        toggled, answer = min(answers, key=lambda one: norms(target - one[1]))
        # The best of many directions explains this much of pure noise, which matters in few dimensions.
        by_chance = case.kv_seq ** (-2 * count / case.value_dim)
        if (left := float(norms(target - answer)) ** 2) < _CLEARLY * by_chance * honest:
            return MiscountedRow(row, toggled, left / (by_chance * honest))
    return None


def _row_of(right: SoftmaxExpectation, out: Any, row: int) -> Any:
    b, h = divmod(row // right.case.seq, right.case.heads)
    return right.arrays.cast(out[b, h, row % right.case.seq], "float64")


def _with_toggled(right: SoftmaxExpectation, row: int, keys: list[int]) -> Any:
    """The row's result if those of these keys that it sees were hidden, and the others visible."""
    case = right.case
    (b, h), i = divmod(row // case.seq, case.heads), row % case.seq
    part = Part(range(b, b + 1), range(h // case.group, h // case.group + 1), range(i, i + 1), case.group)

    def rule(b: Any, h: Any, i: Any, j: Any) -> Any:
        return case.mask.visible(b, h, i, j) ^ (sum(j == key for key in keys) > 0)

    other = replace(case, phase="fwd", mask=Rule(case.seq, case.kv_seq, rule, case.mask))
    return attend(right.arrays, other, right.inputs, part).values[OUT.name][0, h % case.group, 0]
