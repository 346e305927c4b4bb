"""What holds a case back on its device: arithmetic or memory."""

from attnbench.results.columns import Row
from attnbench.results.standing import is_timed, measured, time_of

_USUAL_RIDGE = 20  # FLOPs for each byte, at which a device whose peaks are unknown meets both


def least_times(row: Row) -> tuple[float, float] | None:
    """Returns the least times in ms that the device's peaks allow for the case's arithmetic and its memory traffic."""
    flops, moved = measured(row, "flops"), measured(row, "moved_bytes")
    peak_tflops, peak_gb_per_s = measured(row, "peak_tflops"), measured(row, "peak_gb_per_s")
    if flops is None or moved is None or not peak_tflops or not peak_gb_per_s:
        return None
    return flops / peak_tflops / 1e9, moved / peak_gb_per_s / 1e6


def roofline_percent(row: Row) -> float | None:
    """The least time that both peaks allow, as a share of the time taken."""
    least = least_times(row)
    return 100 * max(least) / time_of(row) if least and is_timed(row) else None


def is_memory_bound(row: Row) -> bool:
    """Returns whether the case is clearly memory-bound. Near the roofline's ridge, arithmetic still limits kernels."""
    if least := least_times(row):
        return 2 * least[0] < least[1]
    return 2 * (measured(row, "flops") or 0) < _USUAL_RIDGE * (measured(row, "moved_bytes") or 0)
