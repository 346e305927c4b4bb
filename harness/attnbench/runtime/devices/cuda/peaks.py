"""A GPU's peak rates. They go by the model, as GPUs of one compute capability differ up to fourfold."""

import re
from typing import TypeVar

Rate = TypeVar("Rate", int, float)

# Dense 16-bit FLOPs for each SM and clock, summed in float32. GeForce GPUs do that at half their full rate.
_FLOPS_PER_CLOCK = {
    8192: r"G?B[23]00",
    4096: r"G?H200|H100|H800",
    2048: r"A100|A800|A30",
    1024: r"H20|V100S?|T4|A10|A40|L4|L40S|RTX A[456]000|RTX [456]000 Ada",
    512: r"A10G|L40|GeForce RTX [345]0[5-9]0",
}
# From the data sheets of GPUs that share the CPU's memory.
_INTEGRATED_GBPS = {273.0: r"GB10"}


def flops_per_clock(name: str) -> int | None:
    return _rate_of(name, _FLOPS_PER_CLOCK)


def peak_gbps(name: str, memory_clock_khz: int, bus_bits: int, is_integrated: bool) -> float | None:
    """GDDR and HBM transfer twice for each clock that the driver reports. That does not hold for shared LPDDR."""
    if is_integrated:
        return _rate_of(name, _INTEGRATED_GBPS)
    return 2 * memory_clock_khz * bus_bits / 8e6 or None


def _rate_of(name: str, table: dict[Rate, str]) -> Rate | None:
    """Returns None for a model that is not listed: no peak is better than a wrong one."""
    return next((rate for rate, models in table.items() if re.search(rf"\b({models})\b", name)), None)
