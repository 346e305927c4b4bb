"""Which of tokamax's kernels serves a case. This module does not import the library."""

import attnbench


def implementation_for(case: attnbench.Case, major: int | None) -> str:
    """`major` is the first number of the GPU's compute capability, and None on a CPU."""
    if major is None or major < 8:
        return "xla"
    if case.dropout:  # Mosaic has none, and Triton has no backward pass for it
        return "xla" if case.needs_gradients else "triton"
    return "mosaic" if major in (9, 10) or (major == 8 and not case.needs_gradients) else "triton"
