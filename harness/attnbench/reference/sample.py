"""Checking pieces of a case whose whole reference would take too long, as in the script of `attnbench repro`."""

from dataclasses import replace

from attnbench.problem.case import Case, flattened
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.tensors import outputs_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Expectation, Strictness
from attnbench.reference.tiles import Part, scores_per_head

_ROW_BLOCKS = 8


def sample(case: Case, most_scores: float) -> list[Part]:
    """Evenly spread key/value heads, or blocks of their rows if one head is too much. Empty if the whole case fits."""
    case = flattened(case)
    scores = scores_per_head(case)
    heads, row_scores = case.batch * case.kv_heads, case.group * scores // case.seq
    if heads * case.seq * row_scores <= most_scores:
        return []
    count, rows = int(most_scores // (case.seq * row_scores)), case.seq
    if not count:
        count, rows = _ROW_BLOCKS, max(1, int(most_scores // (_ROW_BLOCKS * row_scores)))
    parts = []
    for n in range(count):
        share = 1 - n / max(1, count - 1)  # from the end, where an index is likeliest to overflow
        (b, h), start = divmod(round(share * (heads - 1)), case.kv_heads), round(share * (case.seq - rows))
        parts.append(Part(range(b, b + 1), range(h, h + 1), range(start, start + rows), case.group))
    return parts


def sampled_verdicts(
    arrays: Arrays, case: Case, inputs: Tensors, outputs: Tensors, parts: list[Part], strictness: Strictness
) -> dict[str, tuple[float, float]]:
    """The worst error and its limit, for each output that the parts decide."""
    decided = [tensor for tensor in outputs_of(case) if _decides(parts[0], flattened(case), tensor)]
    verdicts: dict[str, list[tuple[float, float]]] = {tensor.name: [] for tensor in decided}
    for part in parts:
        expectation = Expectation(arrays, case, inputs, strictness, part=part)
        for tensor in decided:
            verdicts[tensor.name].append(expectation.verdict(tensor.name, outputs[tensor.name][part.index(tensor)]))
    return {name: max(found, key=lambda verdict: verdict[0] / verdict[1]) for name, found in verdicts.items()}


def _decides(part: Part, case: Case, tensor: Tensor) -> bool:
    """An output that lacks an axis is a sum along it, so it needs a part that spans that axis."""
    whole = Part.whole(case)
    widened = replace(part, batch=whole.batch), replace(part, kv_heads=whole.kv_heads), replace(part, rows=whole.rows)
    return all(wider == part or wider.index(tensor) != part.index(tensor) for wider in widened)
