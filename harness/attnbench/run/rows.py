"""Turning what was found about a job into its row."""

from attnbench.paths import short_path
from attnbench.plan.git import DIRTY
from attnbench.plan.plan import Job
from attnbench.problem.case import Case, properties
from attnbench.problem.storage import input_bytes
from attnbench.results.columns import LIST_SEPARATOR, SCHEMA, Row, as_row, empty_row, plain_text
from attnbench.run.findings import Findings
from attnbench.run.process import Failure
from attnbench.run.settings import Settings
from attnbench.run.warnings import warnings_about
from attnbench.runtime.messages import PluginInfo
from attnbench.runtime.status import Status

_MIB = 2**20


def identity(job: Job, settings: Settings) -> Row:
    """The columns that make the row's key."""
    backend, variant = job.contender.key
    return Row(case_id=job.case.id, backend=backend, variant=variant) | as_row(vars(settings.conditions))


def version_list(loaded: PluginInfo) -> str:
    return " ".join(f"{name}={version}" for name, version in sorted(loaded.versions.items()))


def make_row(
    job: Job, settings: Settings, loaded: PluginInfo | None, findings: Findings, failure: Failure | None
) -> Row:
    row = empty_row() | identity(job, settings) | as_row(properties(job.case)) | settings.shard_columns
    row |= settings.weights.get(job.case.id, Row())
    row |= _set_up_columns(job, settings, loaded) | _check_columns(settings, findings)
    warnings = list(findings.notes.get("warnings", []))
    if not failure:
        row |= _timing_columns(job.case, row, findings)
        if loaded and loaded.timer_warning and findings.times:
            warnings.append(loaded.timer_warning)
        warnings += warnings_about(row, findings, settings.device)
    status, reason = (failure.status, failure.reason) if failure else _outcome(row, findings)
    row |= Row(
        reason=reason,
        plugin_digest=findings.digest or (failure and failure.digest) or job.backend.source.digest,
        setup_s=findings.setup_s,
        started_at=findings.started_at,
        mask_path=None if row.get("mask") == "none" else LIST_SEPARATOR.join(findings.notes.get("mask_path", [])),
        detail=LIST_SEPARATOR.join(findings.notes.get("detail", [])),
        warnings=LIST_SEPARATOR.join(warnings),
    )
    if commit := job.backend.commit:
        was_edited = row["plugin_digest"] != commit.digest and not commit.name.endswith(DIRTY)
        row |= Row(commit=commit.name + DIRTY * was_edited, committed_at=commit.date, commit_rank=commit.rank)
    plain = {name: plain_text(value) or None for name, value in row.items() if isinstance(value, str)}
    return row | as_row(plain) | Row(status=status)


def _outcome(row: Row, findings: Findings) -> tuple[Status, str | None]:
    if not findings.is_approximate:
        return Status.OK, None
    return Status.APPROXIMATE, f"above the limit for exact kernels, with a mean error of {row['mean_error']:.2g}"


def _set_up_columns(job: Job, settings: Settings, loaded: PluginInfo | None) -> Row:
    device, case = settings.device, job.case
    return Row(
        schema=SCHEMA,
        scenario=settings.scenario,
        precision=case.precision if case.dtype == "float32" else None,
        plugin=None if job.backend.found.origin else short_path(job.backend.path),
        environment=job.backend.environment.as_json,
        options=job.contender.variant.options_text,
        vendor=device.vendor,
        device=device.name,
        form_factor=device.form_factor,
        device_id=str(device),
        device_uuid=device.uuid,
        peak_tflops=device.ceiling_tflops(case.dtype, case.precision),
        peak_gb_per_s=device.peak_gbps,
        sm_count=device.sm_count,
        driver=device.driver,
        framework=loaded.framework if loaded else None,
        versions=version_list(loaded) if loaded else None,
        timeout_s=float(settings.timeout_s),
        seed=settings.seed,
        tolerance=settings.tolerance and float(settings.tolerance),
    )


def _check_columns(settings: Settings, findings: Findings) -> Row:
    row = Row(cause=findings.cause)
    if not settings.timed:
        row |= Row(repeatable=findings.repeatable, ignores_hidden_nan=findings.ignores_hidden_nan)
    if call := findings.failing_call:
        row |= Row(wrong_on=call.input_set, wrong_outputs=LIST_SEPARATOR.join(call.outputs))
    if findings.verdicts:
        worst = max(reversed(findings.verdicts), key=lambda verdict: verdict.error / verdict.error_limit)
        row |= Row(error=worst.error, error_limit=worst.error_limit, mean_error=findings.verdicts[0].mean_error)
    if reference := findings.reference:
        row |= Row(flops=reference.flops, moved_bytes=reference.moved_bytes)
        if findings.differences and settings.baseline:
            row |= Row(
                baseline=str(settings.baseline),
                output_diff=findings.differences.output_diff,
                gradient_diff=findings.differences.gradient_diff,
                output_step=reference.output_step,
            )
    return row


def _timing_columns(case: Case, checked: Row, findings: Findings) -> Row:
    if not findings.times:
        return Row()
    times, host = findings.times
    row = Row(
        time_ms=times.time_ms,
        time_low_ms=times.time_low_ms,
        time_high_ms=times.time_high_ms,
        samples=times.samples,
        timer=times.timer,
        wall_ms=host.wall_ms,
        queued_ms=host.queued_ms,
        plan_ms=findings.plan_ms,
        tflops=(checked["flops"] or 0) / times.time_ms / 1e9,
        gb_per_s=(checked["moved_bytes"] or 0) / times.time_ms / 1e6,
        kernels=LIST_SEPARATOR.join(times.kernel_ms),
        kernel_ms=LIST_SEPARATOR.join(f"{value:.6g}" for value in times.kernel_ms.values()),
        kernel_launches=LIST_SEPARATOR.join(times.launches.get(name, "-") for name in times.kernel_ms),
        clock_mhz=findings.clock_mhz or None,
        throttling=LIST_SEPARATOR.join(findings.throttling),
    )
    if (peak := findings.peak_bytes) is not None:
        row["peak_mem_mib"] = peak / _MIB
        if case.phase != "bwd":  # whose inputs include what the forward pass saved, which is not measured
            row["total_mem_mib"] = (peak + input_bytes(case)) / _MIB
    return row
