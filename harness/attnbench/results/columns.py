"""A row, and its columns in order. The reader, `attnbench schema` and docs/reference/columns.md all come from here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypedDict, cast, get_args

from attnbench.operators.registry import OPERATORS, PROPERTIES
from attnbench.problem import conditions
from attnbench.problem.definitions import Property
from attnbench.runtime.status import Status

SCHEMA = 1
LIST_SEPARATOR = " | "
KEY = ("case_id", "backend", "variant", *conditions.COLUMNS)
Key = tuple[str, ...]

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Column:
    about: str
    kind: type = str
    filled: bool = False  # never empty
    values: tuple[str, ...] = ()  # the only ones allowed
    unbounded: bool = False  # may be inf or nan


class Row(TypedDict, total=False):
    """A whole row has every column, with None for what was not measured, and as text any that a user has added.

    A column's `kind` and `filled` come from its annotation. The case's columns come from its properties.
    """

    schema: Annotated[int, Column("The version of the file format.")]
    scenario: Annotated[
        str | None,
        Column("The name of the scenario, model or shape list, or `custom` if only case options were given."),
    ]
    case_id: Annotated[
        str, Column("A hash of the case's properties. Optional properties at their defaults do not affect it.")
    ]
    backend: Annotated[str, Column("The backend's name, which is its plugin's file name without `.py`.")]
    variant: Annotated[str, Column("The name of this set of backend options, or `default` if there are none.")]
    status: Annotated[Status, Column("The outcome. Only `ok` and `approximate` rows have times.", values=tuple(Status))]
    reason: Annotated[str | None, Column("Why the status is not `ok`.")]

    # The case's use in the user's program
    calls: Annotated[int | None, Column("How many times the workload makes this call. Empty means 1.")]
    distinct_shapes: Annotated[
        int | None, Column("How many of the program's shapes this case represents, if similar lengths were grouped.")
    ]
    called_from: Annotated[str | None, Column("The file and line whose calls of this case took the most time.")]
    program_backend: Annotated[
        str | None,
        Column(
            "The backend that corresponds to the function that the program called. Several are written with their "
            "calls, as in `60 x torch-sdpa + 30 x torch-sdpa-math`."
        ),
    ]
    program_ms: Annotated[float | None, Column("The mean time of one such call in the program.")]
    program_s: Annotated[float | None, Column("The program's total run time, excluding `startup_s`.")]
    startup_s: Annotated[
        float | None, Column("The time that the program spent before its first attention call, and in torch.compile.")
    ]
    left_out_s: Annotated[float | None, Column("The program's time in attention calls that no case expresses.")]

    # The measurement
    load: Annotated[
        str, Column("Whether the device rested between calls, or was under sustained load.", values=conditions.LOADS)
    ]
    cache: Annotated[
        str,
        Column(
            "Whether the GPU's L2 cache was flushed before each call (`cold`) or not (`warm`).",
            values=conditions.CACHES,
        ),
    ]
    launch: Annotated[
        str | None,
        Column(
            "Whether each call was launched eagerly, or replayed as a CUDA graph. Empty means `eager`.",
            values=conditions.LAUNCHES,
        ),
    ]
    time_ms: Annotated[float | None, Column("The median time of a call.")]
    time_low_ms: Annotated[float | None, Column("The lower end of the median's 95% confidence interval.")]
    time_high_ms: Annotated[float | None, Column("The upper end of the median's 95% confidence interval.")]
    samples: Annotated[int | None, Column("The number of timing samples.")]
    timer: Annotated[
        str | None,
        Column(
            "How `time_ms` was measured: `cupti` is the time for which the GPU was busy, and `host` is wall-clock time."
        ),
    ]
    queued_ms: Annotated[
        float | None, Column("The wall-clock time per call when many calls are issued back to back, as in a loop.")
    ]
    wall_ms: Annotated[float | None, Column("The wall-clock time of a single call, including the wait for its result.")]
    plan_ms: Annotated[
        float | None,
        Column(
            "The wall-clock time of the plugin's `plan`, which an inference engine runs once per step for all layers."
        ),
    ]
    setup_s: Annotated[
        float | None,
        Column(
            "The time of `prepare` and the first call, including compilation. It depends on the libraries' "
            "compile caches, and on other workers that compile at the same time."
        ),
    ]
    flops: Annotated[
        int | None,
        Column(
            "The floating-point operations of one call. Each unmasked (query, key) pair counts 2 × (head_dim + "
            "value_dim) in `fwd`, 2 × (3 × head_dim + 2 × value_dim) in `bwd`, and their sum in `fwdbwd`."
        ),
    ]
    tflops: Annotated[float | None, Column("The achieved TFLOP/s: `flops` divided by the time.")]
    moved_bytes: Annotated[
        int | None,
        Column(
            "The minimum memory traffic: each input is read once, except keys that no query sees, and each "
            "output is written once."
        ),
    ]
    gb_per_s: Annotated[
        float | None, Column("The achieved memory bandwidth in GB/s: `moved_bytes` divided by the time.")
    ]
    peak_mem_mib: Annotated[float | None, Column("The peak memory of one call, excluding its inputs.")]
    total_mem_mib: Annotated[
        float | None,
        Column(
            "The peak memory of one call, including its inputs. Empty in `bwd`, whose inputs include what the "
            "forward pass saved."
        ),
    ]
    clock_mhz: Annotated[int | None, Column("The GPU's median clock during timing.")]
    throttling: Annotated[str | None, Column("A list of the reasons for which the GPU lowered its clock.")]

    # The check
    error: Annotated[
        float | None,
        Column(
            "The relative error against float64 of the worst tensor row, in the output and input set that came "
            "closest to failing.",
            unbounded=True,
        ),
    ]
    error_limit: Annotated[float | None, Column("The largest `error` that passes the check.", unbounded=True)]
    mean_error: Annotated[
        float | None,
        Column("The mean relative error of the output's rows, on the main input set.", unbounded=True),
    ]
    cause: Annotated[str | None, Column("The mistake that explains a `wrong` row, if one is known.")]
    wrong_on: Annotated[
        str | None,
        Column("The input set on which a single call is wrong. Empty if the row failed in any other way."),
    ]
    wrong_outputs: Annotated[
        str | None, Column("A list of the outputs that exceed their error limit on the `wrong_on` inputs.")
    ]
    tolerance: Annotated[
        float | None,
        Column("The run's `--tolerance`: the largest mean error that an `approximate` row may have."),
    ]
    baseline: Annotated[
        str | None, Column("The backend and variant that `output_diff` and `gradient_diff` compare with.")
    ]
    output_diff: Annotated[
        float | None, Column("The largest absolute difference from the baseline's output.", unbounded=True)
    ]
    output_step: Annotated[
        float | None,
        Column("One rounding step (ULP) of the largest output value, as a scale for `output_diff`.", unbounded=True),
    ]
    gradient_diff: Annotated[
        float | None,
        Column(
            "The relative norm of the difference from the baseline's gradients, taken as one vector.",
            unbounded=True,
        ),
    ]

    # What ran
    plugin: Annotated[str | None, Column("The path of the plugin's file, unless it was chosen by name.")]
    environment: Annotated[
        str | None,
        Column(
            "The backend's environment, if it is not attnbench's own interpreter: JSON with any of `python`, "
            "`import_path` (a list) and `requires` (a list of requirements). With `--against`, rows of the "
            "earlier code also have `revision`."
        ),
    ]
    options: Annotated[str | None, Column("The variant's options, as JSON.")]
    mask_path: Annotated[
        str | None,
        Column(
            "How the mask was passed to the kernel: `native` (as a flag), `block` (a block mask) or `dense` (a "
            "full tensor)."
        ),
    ]
    detail: Annotated[str | None, Column("The plugin's own description of what it ran.")]
    kernels: Annotated[
        str | None,
        Column(
            "A list of the GPU kernels that one call launches. A name over 160 characters is cut, and ends in a hash."
        ),
    ]
    kernel_ms: Annotated[str | None, Column("A list of the time spent in each of `kernels`.")]
    kernel_launches: Annotated[
        str | None,
        Column(
            "A list of the first launch configuration of each of `kernels`, such as `grid=8x1x1 block=384x1x1 "
            "registers=168 shared=231424`. Registers are per thread, and shared memory is in bytes per block. A "
            "memory copy has `-`."
        ),
    ]
    warnings: Annotated[str | None, Column("A list of reasons to doubt the row, each with its remedy.")]

    # Where it ran
    vendor: Annotated[str | None, Column("The device's vendor.")]
    device: Annotated[str | None, Column("The device's name.")]
    form_factor: Annotated[str | None, Column("`SXM` or `PCIe`, if the GPU's name shows which.")]
    device_id: Annotated[str | None, Column("The device, as `--device` names it.")]
    device_uuid: Annotated[str | None, Column("The GPU's UUID.")]
    peak_tflops: Annotated[
        float | None,
        Column(
            "The GPU's peak dense tensor-core TFLOP/s for the case's dtype, at its maximum clock. Empty for "
            "strict float32."
        ),
    ]
    peak_gb_per_s: Annotated[float | None, Column("The GPU's peak memory bandwidth, at its maximum clock.")]
    sm_count: Annotated[int | None, Column("The GPU's number of streaming multiprocessors (SMs).")]
    driver: Annotated[str | None, Column("The version of the device's driver.")]
    framework: Annotated[str | None, Column("The plugin's `FRAMEWORK`.")]
    versions: Annotated[
        str | None,
        Column("The versions of the framework and of the plugin's imports, as `name=version`, separated by spaces."),
    ]
    plugin_digest: Annotated[
        str | None,
        Column(
            "A hash of the code that ran: the plugin, the local modules that it imports, and the C or CUDA "
            "files that it names."
        ),
    ]
    commit: Annotated[
        str | None,
        Column(
            "The commit of the git repository that contains the plugin. It ends in `-dirty` if there were "
            "uncommitted changes."
        ),
    ]
    committed_at: Annotated[str | None, Column("The date of that commit, in UTC, as `2026-01-31T09:30:00Z`.")]
    commit_rank: Annotated[int | None, Column("How many of its ancestors have that date too, as after a rebase.")]
    shard: Annotated[int | None, Column("The shard's number: the I of `--shard I/N`.")]
    shards: Annotated[int | None, Column("The number of shards: the N of `--shard I/N`.")]
    shard_rows: Annotated[
        int | None,
        Column(
            "The number of rows planned for this shard. It is 0 if the shard was resumed with a plan that no "
            "longer includes this case."
        ),
    ]
    plan_digest: Annotated[str | None, Column("A hash of the ids of all cases in the sharded run.")]
    timeout_s: Annotated[float | None, Column("The `--timeout` that the row ran under.")]
    seed: Annotated[int | None, Column("The seed of the random inputs.")]
    started_at: Annotated[str | None, Column("When work on the row began, in UTC, as `2026-01-31T09:30:00Z`.")]

    # The properties that code reads by name. The others are reached through `cell`.
    batch: int
    heads: int
    operator: str
    seq: int
    head_dim: int
    value_dim: int
    dtype: str
    phase: str
    scale: float
    precision: str | None

    # Never in a file
    number: int  # 1 for the first row under the header, where a command refers to rows
    topic: str  # of a case in `check`
    ignores_hidden_nan: bool | None  # in `check`, where some keys or slots are seen by nobody
    repeatable: bool | None  # whether two calls gave the same bits, in `check`


# The properties that every row of an operator has. Elsewhere an empty cell means off, or at its default.
FILLED_BY_OPERATOR = {
    name: [
        one.name
        for one in operator.properties
        if one.always_in_id or one.name in ("value_dim", "scale", "memory_layout", "logit_gain", "qk_heads", "min_gate")
    ]
    for name, operator in OPERATORS.items()
}


def _column_of(described: Property) -> Column:
    filled = all(described.name in names for names in FILLED_BY_OPERATOR.values())
    return Column(described.help, described.type, filled, described.values)


def _columns() -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for name, annotation in Row.__annotations__.items():
        if name == conditions.COLUMNS[0]:  # the case comes before the measurement
            columns |= {name: _column_of(described) for name, described in PROPERTIES.items()}
        if hasattr(annotation, "__metadata__"):
            hint, column = get_args(annotation)
            kind, *none = get_args(hint) or [hint]
            columns[name] = replace(column, kind=kind, filled=not none)
    return columns


COLUMNS = _columns()


def as_row(cells: Mapping[str, Any]) -> Row:
    """Makes a row from columns that are named at run time. Elsewhere write `Row(...)`, which mypy checks."""
    return cast(Row, cells)


def empty_row() -> Row:
    return as_row(dict.fromkeys(COLUMNS))


def cell(row: Row, column: str) -> Any:
    """Reads a column whose name is known only at run time."""
    return row[column]  # type: ignore[literal-required]


def key_of(row: Row) -> Key:
    return tuple(cell(row, name) for name in KEY)


def plain_text(text: str) -> str:
    """Returns the text on one line, without terminal control characters."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def stored_name(name: str) -> str:
    """Returns a backend's or variant's name as it will read back from a file."""
    return plain_text(name).strip() or "_"


def split_list(text: str | None) -> list[str]:
    return text.split(LIST_SEPARATOR) if text else []
