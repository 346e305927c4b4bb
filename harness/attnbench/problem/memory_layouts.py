"""The property `memory_layout`, and the cases that cannot have some of its values. `storage` lays the tensors out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench.problem import parsers
from attnbench.problem.definitions import Property

if TYPE_CHECKING:
    from attnbench.problem.case import Case

FUSED_LAYOUTS = ("fused", "wide")  # q, k and v share one array
_VALUES = ("contiguous", "bshd", "bhsd", "sliced", "unaligned", "fused", "strided", "wide")
_FEWEST_WIDE_TOKENS = 256  # with fewer, the stride itself would come close to 2^31


def _objection(case: Case) -> str | None:
    if case.memory_layout == "wide" and (sum(case.q_lens) if case.packed else case.seq) < _FEWEST_WIDE_TOKENS:
        return (
            f"--memory-layout wide spreads the tokens over 2^31 elements. Give at least {_FEWEST_WIDE_TOKENS} tokens."
        )
    return None


MEMORY_LAYOUT = Property(
    "memory_layout",
    str,
    parsers.choice(*_VALUES, "transposed", transposed="bshd"),
    "contiguous",
    "How the inputs are laid out in memory. For example, `bshd` gives the transposed views that models "
    "pass, `fused` gives views of one QKV projection, and `sliced` gives slices of larger arrays.",
    label="{} in memory",
    values=_VALUES,
    objection=_objection,
)
