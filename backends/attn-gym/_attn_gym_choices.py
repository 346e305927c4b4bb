"""Which of Attention Gym's kernels serves a case. This module does not import the library."""

import attnbench

_MOST_RECURRENT = 16  # tokens of a request, as in speculative decoding
_LOWEST_KDA_GATE = -5.9  # the library documents this bound, and does not check it


def kernel_for(case: attnbench.Case, pinned: str | None = None) -> str:
    """Returns "chunk" or "recurrent"."""
    chosen = pinned or ("recurrent" if case.seq <= _MOST_RECURRENT and not case.needs_gradients else "chunk")
    if chosen == "chunk" and case.dtype == "float32":
        raise attnbench.Unsupported("library limit: its chunked kernels compute in float16 or bfloat16")
    if chosen == "chunk" and case.operator == "kda" and case.min_gate < _LOWEST_KDA_GATE:
        raise attnbench.Unsupported(f"library limit: its chunked kda needs a --min-gate of {_LOWEST_KDA_GATE} or more")
    return chosen
