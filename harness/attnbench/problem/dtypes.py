"""The number formats, without any array library."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    itemsize: int
    mantissa_bits: int
    smallest_normal: float

    @property
    def epsilon(self) -> float:
        return 2.0**-self.mantissa_bits


FP8 = "float8_e4m3fn"  # as frameworks name it
QUANTISED = "fp8"  # as a case names it. Only some of its tensors are then stored so.
FP8_LARGEST = 448.0

DTYPES = {
    "float16": Format(2, 10, 2.0**-14),
    "bfloat16": Format(2, 7, 2.0**-126),
    "float32": Format(4, 23, 2.0**-126),
    FP8: Format(1, 3, 2.0**-6),
    "int32": Format(4, 0, 1.0),
}
LARGEST = {"float16": 65504.0, "bfloat16": 3.38e38, "float32": 3.4e38, FP8: FP8_LARGEST}
TF32 = Format(4, 10, 2.0**-126)


def working_dtype(dtype: str) -> str:
    """Returns the dtype of a case's result, and of whatever else is not quantised."""
    return "bfloat16" if dtype == QUANTISED else dtype
