"""The properties of a case as people write them, and the cases that lists of them make."""

import itertools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from attnbench.errors import InputError, located, unknown
from attnbench.problem.case import Case, build_case
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.masks import KINDS
from attnbench.problem.tensors import bhsd_shape

MOST_CASES = 10_000
MOST_ELEMENTS = 2**34
LONGEST_SEQUENCE = 2**24

Grid = dict[str, list[Any]]


def _whole(most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        match = re.fullmatch(r"([0-9]{1,18}) ?(k?)", str(value).strip().lower())
        number = int(match[1]) * (1024 if match[2] else 1) if match else 0
        if not 1 <= number <= most:
            raise InputError(f"{value!r} is not a whole number from 1 to {most}.")
        return number

    return parse


def _real(least: float, most: float, **words: Any) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        text = str(value).strip().lower()
        if text in words:
            return words[text]
        try:
            if least <= (number := float(text)) <= most:
                return number
        except ValueError:
            pass
        raise InputError(f"{value!r} is not a number from {least:g} to {most:g}{''.join(f', or {w}' for w in words)}.")

    return parse


def choice(*names: str, **aliases: Any) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        text = str(value).strip().lower()
        if text not in names and text not in aliases:
            raise unknown("value", value, names)
        return aliases.get(text, text)

    return parse


def mask_spelling(text: str) -> str:
    """In lower case, without spaces, and with 4k written out. A custom mask's file and function stay as they are."""
    kind, *arguments = (part.strip() for part in text.split(":"))
    if kind.lower() == "custom":
        return ":".join(["custom", *arguments])
    return re.sub(r"\b([0-9]{1,9})k\b", lambda match: str(int(match[1]) * 1024), ":".join([kind, *arguments]).lower())


def _mask(value: Any) -> str:
    text = str(value).strip()
    if (kind := text.partition(":")[0].strip()).lower() not in KINDS:
        raise unknown("mask", kind, KINDS)
    if "," in text:
        raise InputError(f"{text!r}: a mask has no commas. Write several masks as a list.")
    return mask_spelling(text)


def _dtype(value: Any) -> str:
    short = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "half": "float16"}
    parse = choice(*DTYPES, **short, fp32="float32", f32="float32")
    return parse(re.sub(r"(?i)^\s*(torch|jnp|np)\.", "", str(value)))


def _phase(value: Any) -> str:
    text = str(value).strip().lower().replace("forward", "fwd").replace("backward", "bwd")
    return choice("fwd", "bwd", "fwdbwd")("fwdbwd" if re.fullmatch("fwd[ +_/-]*bwd", text) else text)


_switch = choice("true", "false", true=True, false=False, yes=True, no=False, on=True, off=False)

AXES: dict[str, Callable[[Any], Any]] = {
    "batch": _whole(2**20),
    "heads": _whole(2**14),
    "kv_heads": _whole(2**14),
    "seq": _whole(LONGEST_SEQUENCE),
    "kv_seq": _whole(LONGEST_SEQUENCE),
    "head_dim": _whole(2**13),
    "value_dim": _whole(2**13),
    "dtype": _dtype,
    "mask": _mask,
    "phase": _phase,
    "scale": _real(1e-3, 100, default=None),
    "softcap": _real(0.1, 1e4, none=None),
    "alibi": _switch,
    "lse": _switch,
    "stop_gradient": _switch,
    "precision": choice("strict", "tf32"),
    "memory_layout": choice("contiguous", "bshd", "bhsd", "transposed", transposed="bshd"),
    "logit_gain": _real(0.01, 100),
}
LEFT_OUT = {"batch": 1, "heads": 8, "seq": 1024, "head_dim": 64, "mask": "none", "phase": "fwd"}


def parse_axis(name: str, values: Iterable[Any]) -> list[Any]:
    if name not in AXES:
        raise unknown("key", name, AXES)
    parsed = list(dict.fromkeys(map(AXES[name], values)))
    if not parsed:
        raise InputError("the list is empty. Give a value, or remove the key.")
    return parsed


def parse_options(options: dict[str, list[str] | None]) -> Grid:
    """Comma lists from the command line. An option given twice adds to its list."""
    grid = {}
    for name, texts in options.items():
        if texts:
            with located(flag(name)):
                grid[name] = parse_axis(name, ",".join(texts).split(","))
    return grid


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def expand(grids: list[Grid], default_dtype: str) -> list[Case]:
    """The distinct cases in each grid's product."""
    if (count := sum(math.prod(map(len, grid.values())) for grid in grids)) > MOST_CASES:
        raise InputError(f"that makes {count:,} cases, and the limit is {MOST_CASES:,}. Split it into several runs.")
    cases: dict[str, Case] = {}
    for grid in grids:
        names = [name for name in AXES if name in grid]
        for values in itertools.product(*(grid[name] for name in names)):
            given = {name: value for name, value in zip(names, values, strict=True) if value is not None}
            case = checked_case(LEFT_OUT | {"dtype": default_dtype} | given)
            cases.setdefault(case.id, case)
    return list(cases.values())


def checked_case(values: dict[str, Any]) -> Case:
    case = build_case(values)
    if case.heads % case.kv_heads:
        raise InputError(f"heads ({case.heads}) must be a multiple of kv_heads ({case.kv_heads}).")
    for name in ("q", "k", "v", "out"):
        if (elements := math.prod(bhsd_shape(case, name))) > MOST_ELEMENTS:
            raise InputError(f"{name} would hold {elements:,} elements, and the limit is 2^34. Use a smaller shape.")
    if case.stop_gradient and not (case.seq == case.kv_seq and 0 < case.mask._closed_prefix() < case.seq):
        raise InputError(
            f"a stop-gradient cuts at the end of a prefix, and mask {case.mask} has none within seq {case.seq}. "
            "Use prefix-lm or prefix-action with seq = kv_seq, or pass --stop-gradient false."
        )
    return case
