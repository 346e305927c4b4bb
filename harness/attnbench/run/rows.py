"""Turning what was found about a job into its row."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from attnbench.places import short_path
from attnbench.plan.plan import Job
from attnbench.problem.case import flops, properties
from attnbench.problem.storage import input_bytes, least_traffic
from attnbench.results.columns import COLUMNS, LIST_SEPARATOR, SCHEMA, Row, plain_text
from attnbench.run.pool import Loaded
from attnbench.run.process import Failure
from attnbench.run.settings import Settings
from attnbench.run.warnings import doubts_about
from attnbench.runtime.devices.base import Health

_MIB = 2**20


@dataclass
class Findings:
    """Filled in as a job goes along, so a failed row still has what was learnt before."""

    started_at: str = field(default_factory=lambda: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
    setup_s: float | None = None
    reference: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    worst: dict[str, float] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)
    repeatable: bool | None = None
    peak_bytes: int | None = None  # of the last call, which comes after all lazy set-up
    times: dict[str, Any] = field(default_factory=dict)
    health: Health = field(default_factory=Health)
    shared_device: bool = False

    def record(self, verdict: dict[str, Any]) -> None:
        """Keep the check that came nearest to its limit."""
        checks = [{name: verdict[name] for name in ("error", "error_limit")}, *([self.worst] if self.worst else [])]
        self.worst = max(checks, key=lambda check: check["error"] / check["error_limit"])


def identity(job: Job, settings: Settings) -> Row:
    """The columns that make the row's key."""
    backend, variant = map(plain_text, job.contender.key)
    return {
        "case_id": job.case.id,
        "backend": backend,
        "variant": variant,
        "load": settings.load,
        "cache": settings.cache,
    }


def version_list(loaded: Loaded) -> str:
    return " ".join(f"{name}={version}" for name, version in sorted(loaded.versions.items()))


def make_row(job: Job, settings: Settings, loaded: Loaded | None, findings: Findings, failure: Failure | None) -> Row:
    device, case = settings.device, job.case
    row = dict.fromkeys(COLUMNS) | identity(job, settings) | properties(case) | findings.worst | settings.stamp
    row |= {
        "schema": SCHEMA,
        "scenario": settings.scenario,
        "status": failure.status if failure else "ok",
        "reason": failure and failure.reason,
        "precision": case.precision if case.dtype == "float32" else None,
        "setup_s": findings.setup_s,
        "plugin": None if job.backend.found.origin else short_path(job.backend.path),
        "environment": job.backend.environment.as_json,
        "options": job.contender.variant.options_text,
        "vendor": device.vendor,
        "device": device.name,
        "form_factor": device.form_factor,
        "device_id": str(device),
        "device_uuid": device.uuid,
        "peak_tflops": device.ceiling_tflops(case.dtype, case.precision),
        "peak_gb_per_s": device.peak_gbps,
        "driver": device.driver,
        "framework": loaded and loaded.framework,
        "versions": loaded and version_list(loaded),
        "plugin_digest": job.backend.source.digest,
        "timeout_s": float(settings.timeout_s),
        "seed": settings.seed,
        "started_at": findings.started_at,
    }
    if not settings.timed:
        row["repeatable"] = findings.repeatable  # for `check`; it has no column
    if reference := findings.reference:
        row["flops"] = flops(case, reference["visible_pairs"])
        row["moved_bytes"] = least_traffic(case, reference["visible_keys"], reference["visible_pairs"])
    if findings.differences and settings.baseline:
        row |= findings.differences | {"baseline": str(settings.baseline), "output_step": reference["output_step"]}
    notes = {"warnings": [], **findings.notes}
    if case.mask == "none":
        notes["mask_path"] = []
    if not failure:
        if findings.times:
            row |= _timing_columns(job, row, findings)
        timer_warning = [loaded.timer_warning] if loaded and loaded.timer_warning and findings.times else []
        notes["warnings"] = [*notes["warnings"], *timer_warning, *doubts_about(row, findings, device)]
    row |= {column: LIST_SEPARATOR.join(texts) for column, texts in notes.items()}
    return {name: plain_text(value) or None if isinstance(value, str) else value for name, value in row.items()}


def _timing_columns(job: Job, row: Row, findings: Findings) -> Row:
    times, health = findings.times, findings.health
    columns = {name: value for name, value in times.items() if name in COLUMNS}
    columns |= {
        "tflops": row["flops"] / times["time_ms"] / 1e9,
        "gb_per_s": row["moved_bytes"] / times["time_ms"] / 1e6,
        "kernels": LIST_SEPARATOR.join(times["kernel_times"]),
        "kernel_ms": LIST_SEPARATOR.join(f"{value:.6g}" for value in times["kernel_times"].values()),
        "clock_mhz": health.clock_mhz or None,
        "throttling": LIST_SEPARATOR.join(health.throttling),
    }
    if (peak := findings.peak_bytes) is not None:
        columns["peak_mem_mib"] = peak / _MIB
        if job.case.phase != "bwd":  # whose inputs include what the forward pass saved, which is not measured
            columns["total_mem_mib"] = (peak + input_bytes(job.case)) / _MIB
    return columns
