"""Warnings about the figures of a row that passed its check. Each has the form "name: cause; remedy"."""

from collections.abc import Iterator

from attnbench.problem.conditions import Conditions
from attnbench.problem.dtypes import QUANTISED
from attnbench.results.columns import Row
from attnbench.results.standing import HOST_BOUND
from attnbench.results.wording import UNSTEADY_WALL
from attnbench.run.findings import Findings
from attnbench.runtime.devices.base import Device
from attnbench.runtime.messages import STEADY_WALL

_WIDE_INTERVAL = 0.10


def warnings_about(row: Row, findings: Findings, device: Device) -> Iterator[str]:
    if findings.reference and findings.reference.is_weak_check:
        yield "weak check: rounding alone allows an error of over 10% on this case; check it in float32 too"
    if not findings.times:
        return
    times, host = findings.times
    conditions = Conditions.of(row)
    if not times.computed:
        yield "no device work: no kernel ran, so this is host time; make the plugin compute on the device"
    too_many_bytes = conditions.cold and _exceeds(row["gb_per_s"], device.peak_gbps)
    peak_tflops = row["peak_tflops"] if row["dtype"] == QUANTISED else device.peak_tflops
    peak_tflops = peak_tflops and peak_tflops * device.headroom(row["dtype"], findings.clock_mhz)
    too_many_flops = not findings.is_approximate and _exceeds(row["tflops"], peak_tflops)  # it may use fewer bits
    if too_many_flops or too_many_bytes:
        yield "above the GPU's peak: work is skipped or reused between calls; look for state that the plugin keeps"
    if host.queued_ms is None:
        yield "repeated calls are too fast: queued_ms is left out; remove any cache or thread from the plugin"
    if host.compiled:
        yield "compiled during timing: the host times include compilation; compile once, in prepare"
    if times.kernels_differ:
        yield "kernels differ between calls: the median mixes different work; finish tuning on the first call"
    if findings.throttling:
        remedy = "compare it with other sustained rows only" if conditions.sustained else "let it cool, and rerun"
        yield f"throttled: the GPU lowered its clock ({', '.join(findings.throttling)}); {remedy}"
    if findings.shared_device:
        yield f"GPU in use: another process is using it; find it with {device.monitor}, and rerun when it has ended"
    if times.time_high_ms - times.time_low_ms > _WIDE_INTERVAL * times.time_ms:
        yield "wide interval: the samples scatter by over 10%; rerun on a quieter machine"
    # The wait is steady within a row, yet can double from one run to the next.
    wait_share = 1 - (host.queued_ms or times.time_ms) / host.wall_ms
    if times.timer != "host" and max(host.wall_width, wait_share) > STEADY_WALL:
        yield f"{UNSTEADY_WALL}: it can differ by over 20% in another run; rely on time_ms and queued_ms"
    if times.timer != "host" and _exceeds(host.queued_ms, HOST_BOUND * times.time_ms):
        remedy = "" if conditions.launch == "graph" else "use CUDA graphs, as --launch graph does, or "
        yield f"host-bound: a call in a loop takes queued_ms, far above the GPU time; {remedy}put more work in a call"


def _exceeds(figure: float | None, limit: float | None) -> bool:
    return bool(figure and limit and figure > limit)
