"""The standard masks as Python expressions, for a script."""

import itertools

from attnbench.errors import InputError
from attnbench.problem.case import Case

_ON_REQUESTS = ("none", "causal", "window", "band", "gap")  # they depend only on the distance between query and key


def rule_of(case: Case) -> str:
    """Returns whether query `i` sees key `j` in batch element `b`. With requests, `i` is a position among the keys."""
    mask = case.mask
    if case.packed and mask.kind not in _ON_REQUESTS:
        raise InputError(f"a script cannot express the mask {mask} within requests.")

    def position(plus: int = 0) -> str:
        plus += 0 if case.packed else case.kv_seq - case.seq
        return f"i {'+' if plus > 0 else '-'} {abs(plus)}" if plus else "i"

    match mask.kind:
        case "none":
            return "j >= 0"
        case "causal":
            return f"j <= {position()}"
        case "causal-top-left":
            return "j <= i"
        case "window":
            return f"(j <= {position()}) & (j > {position(-mask.window)})"
        case "band":
            return f"(j >= {position(-mask.left)}) & (j <= {position(mask.right)})"
        case "gap":
            return f"j < {position(-mask.gap)}"
        case "prefix-lm":
            return f"(j < {mask.prefix}) | (j <= {position()})"
        case "padding":
            return "j < key_counts[b]"
        case "documents":
            own = _same_document(mask.lengths, f"({position()})" if case.seq != case.kv_seq else "i")
            return own if mask.bidirectional else f"{own} & (j <= {position()})"
    raise InputError(f"a script cannot express the mask {mask}.")


def _same_document(lengths: tuple[int, ...], query: str) -> str:
    *starts, period = itertools.accumulate(lengths)
    tests = [f"({query} // {period} == j // {period})"]
    tests += [f"(({query} % {period} < {start}) == (j % {period} < {start}))" for start in starts]
    return " & ".join(tests)
