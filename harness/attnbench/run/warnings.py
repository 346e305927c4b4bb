"""Reasons not to believe a right row's figures. Each reads "what: why; remedy"."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from attnbench.results.columns import Row
from attnbench.runtime.devices.base import Device

if TYPE_CHECKING:
    from attnbench.run.rows import Findings

_WIDE_INTERVAL = 0.10
_HOST_BOUND = 1.5


def doubts_about(row: Row, findings: Findings, device: Device) -> Iterator[str]:
    if findings.reference["weak"]:
        yield "weak check: rounding alone allows a row to be over 10% off here; check it in float32 too"
    if not (times := findings.times):
        return
    if not times["computed"]:
        yield "no device work: no kernel ran, so this is host time; make the plugin compute on the device"
    too_many_bytes = row["cache"] == "cold" and device.peak_gbps and row["gb_per_s"] > device.peak_gbps
    if (device.peak_tflops and row["tflops"] > device.peak_tflops) or too_many_bytes:
        yield "above the card's peak: work is skipped or reused between calls; look for state that the plugin keeps"
    if times["cached"]:
        yield "repeated calls are too fast: queued_ms is left out; remove any cache or thread from the plugin"
    if times["compiled"]:
        yield "compiled during timing: the host figures include a compiler; compile once, in prepare"
    if times["kernels_differ"]:
        yield "kernels differ between calls: the median mixes different work; finish tuning on the first call"
    if row["throttling"]:
        remedy = "compare it with other sustained rows only" if row["load"] == "sustained" else "let it cool, and rerun"
        yield f"throttled: the card lowered its clock ({', '.join(findings.health.throttling)}); {remedy}"
    if findings.shared_device:
        yield f"card in use: another process holds it; find that with {device.monitor}, and rerun when it has gone"
    if row["time_high_ms"] - row["time_low_ms"] > _WIDE_INTERVAL * row["time_ms"]:
        yield "wide interval: the samples scatter by over 10%; rerun on a quieter machine"
    if row["timer"] != "host" and not times["cached"] and times["queued_ms"] > _HOST_BOUND * row["time_ms"]:
        yield "host-bound: a loop pays queued_ms, far above the kernel's time; use CUDA graphs, or more work in a call"
