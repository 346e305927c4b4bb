"""The first step for a job: have the judge check it."""

from attnbench.judge.server import ReferenceServer
from attnbench.run.open_job import OpenJob


def check(job: OpenJob, is_timed: bool) -> None:
    """Fills in the findings. Raises Failure unless the kernel passes."""
    caller, settings = str(job.job.contender), job.pool.settings
    repeats = not (is_timed and settings.conditions.cold)  # the sampler needs to know that only for its warm-ups
    result = job.judged(ReferenceServer.check, caller, settings.tolerance, job.is_baseline, is_timed, repeats)
    findings = job.findings
    findings.is_approximate, findings.differences = result.is_approximate, result.differences
    findings.repeatable, findings.ignores_hidden_nan = result.repeatable, result.ignores_hidden_nan
