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


DTYPES = {
    "float16": Format(2, 10, 2.0**-14),
    "bfloat16": Format(2, 7, 2.0**-126),
    "float32": Format(4, 23, 2.0**-126),
}
TF32 = Format(4, 10, 2.0**-126)
