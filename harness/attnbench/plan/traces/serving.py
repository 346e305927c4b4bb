"""From a log of requests to paged cases, one for each step in a sample of an engine's steps."""

from dataclasses import replace
from typing import IO

from attnbench.errors import InputError
from attnbench.operators.grid import expand, flag
from attnbench.plan.model_configs.reader import read_model
from attnbench.plan.model_configs.workloads import SERVING_PAGE_SIZE
from attnbench.plan.options import SourceOptions
from attnbench.plan.traces.batching import MOST_RUNNING, STEP_S, StepSample, replay
from attnbench.plan.traces.request_log import read_log
from attnbench.plan.workload import CountedCase, Workload
from attnbench.problem.properties import LENGTHS
from attnbench.problem.requests import spelling_of
from attnbench.results.wording import count_of

_TOKEN_BUDGET = 8192
_STEPS_OF_A_KIND = 6


def workload_of_log(
    file: IO[str], options: SourceOptions, device_kind: str, default_dtype: str, seed: int
) -> tuple[list[CountedCase], list[str]]:
    """Returns the cases, and remarks on what was read and assumed."""
    log, budget = read_log(file), _TOKEN_BUDGET if options.token_budget is None else options.token_budget
    if options.model is None and not {"heads", "head_dim"} <= options.overrides.keys():
        raise InputError("a log of requests has only lengths. Add --model, or --heads, --kv-heads and --head-dim.")
    if clash := next((name for name in (*LENGTHS, "requests") if name in options.overrides), None):
        raise InputError(f"the log gives the lengths. Remove {flag(clash)}.")
    if type(budget) is not int or budget < 1:
        raise InputError(f"--token-budget {budget!r}: give a whole number from 1.")
    samples = {False: StepSample(seed), True: StepSample(seed)}  # by whether a step has prefill
    for run in replay(log, budget):
        samples[run.has_prefill].add(run)
    steps = [step for sample in samples.values() for step in sample.chosen(_STEPS_OF_A_KIND)]
    entries: list[CountedCase] = []
    for step, count in steps:
        layers = _layers(spelling_of(*zip(*step, strict=True)), options, device_kind, default_dtype)
        entries += [replace(entry, calls=entry.calls * count) for entry in layers.entries]
    remarks = [
        f"{count_of(len(log.prompts), 'request')} over {log.arrival_s[-1]:,.0f} s."
        + f" Left out {log.failed:,} without a prompt or an output." * bool(log.failed),
        f"They are replayed on one engine, with {budget:,} tokens and at most {MOST_RUNNING} requests in a step of "
        f"{1000 * STEP_S:g} ms, and without prefix caching. Choose the tokens with --token-budget.",
        f"{samples[False].count:,} steps only decode, and {samples[True].count:,} have prefill. "
        f"A sample of {len(steps)} stands for them.",
    ]
    return entries, remarks + [text for text in layers.remarks if "requests" not in text]


def _layers(requests: str, options: SourceOptions, device_kind: str, default_dtype: str) -> Workload:
    """The cases of one step, each with its number of layers."""
    overrides = options.overrides | {"requests": [requests]}
    if options.model is not None:
        return read_model(options.model, device_kind, default_dtype, overrides, options.tp or 1, must_serve=True)
    return Workload(
        "", tuple(map(CountedCase, expand([{"page_size": [SERVING_PAGE_SIZE]} | overrides], default_dtype)))
    )
