"""Values as people write them. A parser returns the usual spelling, or raises an InputError."""

import re
from collections.abc import Callable
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.problem.dtypes import FP8, QUANTISED


def whole(most: int, **words: Any) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if (text := str(value).strip().lower()) in words:
            return words[text]
        match = re.fullmatch(r"([0-9]{1,18}) ?(k?)", text)
        number = int(match[1]) * (1024 if match[2] else 1) if match else 0
        if not 1 <= number <= most:
            raise InputError(f"{value!r} is not a whole number from 1 to {most}{''.join(f', or {w}' for w in words)}.")
        return number

    return parse


def real(least: float, most: float, **words: Any) -> Callable[[Any], Any]:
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


_FP8_SPELLINGS = dict.fromkeys((FP8, "float8", "e4m3", "fp8_e4m3"), QUANTISED)


def dtype(value: Any) -> str:
    short = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "half": "float16"}
    parse = choice(
        "float16", "bfloat16", "float32", QUANTISED, **short, **_FP8_SPELLINGS, fp32="float32", f32="float32"
    )
    return parse(_without_library(value))


def kv_dtype(value: Any) -> str | None:
    return choice(QUANTISED, "none", **_FP8_SPELLINGS, none=None, auto=None)(_without_library(value))


def _without_library(dtype: Any) -> str:
    return re.sub(r"(?i)^\s*(torch|jnp|np)\.", "", str(dtype))


def phase(value: Any) -> str:
    text = str(value).strip().lower().replace("forward", "fwd").replace("backward", "bwd")
    return choice("fwd", "bwd", "fwdbwd")("fwdbwd" if re.fullmatch("fwd[ +_/-]*bwd", text) else text)


switch = choice("true", "false", true=True, false=False, yes=True, no=False, on=True, off=False)
