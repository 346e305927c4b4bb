"""Masks. Each is defined once, and serves the reference, the FLOP count and every backend."""

import re
from typing import Any

from attnbench.errors import InputError, located, unknown
from attnbench.operators.softmax.masks.base import Mask
from attnbench.operators.softmax.masks.causal import Band, Causal, CausalTopLeft, Gap, Window
from attnbench.operators.softmax.masks.custom import Custom
from attnbench.operators.softmax.masks.documents import Documents
from attnbench.operators.softmax.masks.none import NoMask
from attnbench.operators.softmax.masks.padding import LeftPadding, Padding
from attnbench.operators.softmax.masks.prefix import PrefixAction, PrefixLM

__all__ = ["KINDS", "Mask", "mask_option", "mask_spelling", "parse_mask"]

_CLASSES: tuple[type[Mask], ...] = (
    NoMask, Causal, CausalTopLeft, Window, Band, Gap, PrefixLM, PrefixAction, Documents, Padding, LeftPadding, Custom,
)  # fmt: skip
KINDS = {cls.kind: cls for cls in _CLASSES}


def parse_mask(spelling: str, seq: int, kv_seq: int) -> Mask:
    kind, *arguments = (part.strip() for part in spelling.split(":"))
    if kind.lower() not in KINDS:
        raise unknown("mask", kind, KINDS)
    with located(f"mask {spelling!r}"):
        return KINDS[kind.lower()]._parse(arguments, seq, kv_seq)


def mask_spelling(text: str) -> str:
    """Returns the spelling in lower case, without spaces, and with 4k written out.

    A custom mask's file and function stay as they are.
    """
    kind, *arguments = (part.strip() for part in text.split(":"))
    if kind.lower() == "custom":
        return ":".join(["custom", *arguments])
    return re.sub(r"\b([0-9]{1,9})k\b", lambda match: str(int(match[1]) * 1024), ":".join([kind, *arguments]).lower())


def mask_option(value: Any) -> str:
    text = str(value).strip()
    if (kind := text.partition(":")[0].strip()).lower() not in KINDS:
        raise unknown("mask", kind, KINDS)
    if "," in text:
        raise InputError(f"{text!r}: a mask has no commas. Write several masks as a list.")
    return mask_spelling(text)
