"""Which of fla's kernels serves a case. This module does not import the library."""

import re

import attnbench

SAFE_GATE = -5.0  # the lowest gate that `safe_gate` allows
_MOST_RECURRENT = 64  # tokens of a request


def kernel_for(case: attnbench.Case, pinned: str | None = None) -> str:
    """Returns "chunk" or "recurrent"."""
    chosen = pinned or ("recurrent" if case.seq <= _MOST_RECURRENT and not case.needs_gradients else "chunk")
    if chosen == "recurrent" and case.needs_gradients and case.operator != "simple-gla":
        raise attnbench.Unsupported("library limit: its recurrent delta rule has no backward pass")
    if chosen == "chunk" and case.dtype == "float32" and case.precision == "strict":
        raise attnbench.Unsupported("library limit: its chunked kernels round float32 to TF32; use --precision tf32")
    return chosen


def require_right_gradients(case: attnbench.Case, capability: tuple[int, int], triton: str, has_tilelang: bool) -> None:
    """The library refuses these cases too, but only after it has autotuned most of the backward pass."""
    is_miscompiled = capability[0] == 9 and (3, 4) <= tuple(map(int, re.findall(r"\d+", triton)[:3])) < (3, 7, 1)
    # Its TileLang kernel takes states only in q's dtype, and those of simple-gla are float32.
    tilelang_helps = case.operator == "gdn" or case.dtype == "float32"
    if is_miscompiled and case.needs_gradients and case.operator != "kda" and not (has_tilelang and tilelang_helps):
        raise attnbench.Unsupported(
            f"build limit: on Hopper, fla refuses this backward pass with Triton {triton}, which gives wrong "
            f"gradients. Install Triton 3.7.1 or newer{', or tilelang' * tilelang_helps}."
        )
