"""How cases, backends and figures are written for people."""

from attnbench.problem.properties import default_scale
from attnbench.results.columns import Row

_CLOCKS = {"cupti": "device time", "host": "host time"}


def label(backend: str, variant: str) -> str:
    return backend if variant == "default" else f"{backend} [{variant}]"


def row_label(row: Row) -> str:
    return label(row["backend"], row["variant"])


def case_title(case: Row) -> str:
    """From a row, or from a case's properties. What is at its default is left out."""

    def pair(first: str, second: str, joint: str) -> str:
        return f"{case[first]}" + (f" {joint} {case[second]}" if case[first] != case[second] else "")

    parts = [
        f"batch {case['batch']}",
        f"heads {pair('heads', 'kv_heads', 'over')}",
        f"seq {pair('seq', 'kv_seq', 'over')}",
        f"dim {pair('head_dim', 'value_dim', 'to')}",
        case["dtype"] + (" with TF32" if case["precision"] == "tf32" else ""),
        f"mask {case['mask']}",
        case["phase"],
        case["scale"] != default_scale(case["head_dim"]) and f"scale {case['scale']:g}",
        case["softcap"] and f"softcap {case['softcap']:g}",
        *(case[switch] and switch.replace("_", "-") for switch in ("alibi", "lse", "stop_gradient")),
        case["memory_layout"] != "contiguous" and f"{case['memory_layout'].upper()} in memory",
        case["logit_gain"] != 1 and f"logits x{case['logit_gain']:g}",
    ]
    return ", ".join(part for part in parts if part)


def clock_name(timer: str) -> str:
    return _CLOCKS.get(timer, timer)


def figure(value: float | None, digits: int = 3) -> str:
    """Significant digits, never an exponent for a large number."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
