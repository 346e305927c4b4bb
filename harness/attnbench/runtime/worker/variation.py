"""Inputs that differ on every timed call, and whose answer is known.

Negating a column of both q and k leaves every score as it was, and negating one of v and dout negates that column of
the result. The gradients follow their inputs. No rounding is involved, so it holds in every dtype and storage.
"""

import random

from attnbench.problem.case import Case
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.storage import Slot

_ODD = 0x9E3779B1
_SIGN_BIT = 0x80


class Variation:
    def __init__(self, case: Case, number: int) -> None:
        """Number 0 changes nothing. No two are alike while the narrowest tensor has patterns left."""
        counted = min(case.head_dim, case.value_dim, 32)
        drawn = random.Random(number).getrandbits(max(case.head_dim, case.value_dim)) if number else 0
        self._negated = drawn << counted | number * _ODD % (1 << counted)

    def signs(self, *sharing: Slot) -> bytes:
        """One row of the array that stores these tensors, with the sign bit set in each column that is negated.

        It is empty for a tensor that stays as it is.
        """
        first = sharing[0]
        if first.tensor.axes[-1] not in ("head_dim", "value_dim"):
            return b""
        size = DTYPES[first.dtype].itemsize
        top_bytes = bytearray(first.shape[-1])
        for slot in sharing:
            head = bytes(_SIGN_BIT * (self._negated >> column & 1) for column in range(slot.own_shape[-1]))
            top_bytes[slot.columns] = head * (slot.own_shape[-2] if slot.is_fused else 1)
        row = bytearray(len(top_bytes) * size)
        row[size - 1 :: size] = top_bytes
        return bytes(row)
