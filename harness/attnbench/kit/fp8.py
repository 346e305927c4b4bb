"""The limit of a kernel whose result is FP8."""

from attnbench.errors import Unsupported
from attnbench.problem.case import Case

_MOST_KEYS = 2**15


def require_fp8_result(case: Case) -> None:
    """Raises `Unsupported` where a result in FP8, at the scale of v, is too coarse to pass the check.

    The check needs one key's share of a row to show in the result. An unmasked dense row cancels to zero, so it may be
    of any length.
    """
    if case.kv_seq > _MOST_KEYS and (case.packed or not case.mask.same_as("none")):
        raise Unsupported(
            f"plugin limit: it takes the result in FP8, which is too coarse for a mask on over {_MOST_KEYS:,} keys"
        )
