"""Masks. Each is defined once, and serves the reference, the FLOP count and every backend."""

from attnbench.errors import located, unknown
from attnbench.problem.masks.base import Mask
from attnbench.problem.masks.causal import Band, Causal, CausalTopLeft, Gap, Window
from attnbench.problem.masks.custom import Custom
from attnbench.problem.masks.documents import Documents
from attnbench.problem.masks.none import NoMask
from attnbench.problem.masks.padding import Padding
from attnbench.problem.masks.prefix import PrefixAction, PrefixLM

__all__ = ["KINDS", "Mask", "parse_mask"]

_CLASSES: tuple[type[Mask], ...] = (
    NoMask, Causal, CausalTopLeft, Window, Band, Gap, PrefixLM, PrefixAction, Documents, Padding, Custom,
)  # fmt: skip
KINDS = {cls.kind: cls for cls in _CLASSES}


def parse_mask(spelling: str, seq: int, kv_seq: int) -> Mask:
    kind, *arguments = (part.strip() for part in spelling.split(":"))
    if kind.lower() not in KINDS:
        raise unknown("mask", kind, KINDS)
    with located(f"mask {spelling!r}"):
        return KINDS[kind.lower()]._parse(arguments, seq, kv_seq)
