"""A row, and its columns in order. The reader, `attnbench schema` and docs/format.md all come from here."""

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

    schema: Annotated[int, Column("The format's version.")]
    scenario: Annotated[
        str | None, Column("The name of the scenario, model or shape list, or `custom` for case options alone.")
    ]
    case_id: Annotated[str, Column("A digest of the case. A property at its default does not enter it.")]
    backend: Annotated[str, Column("The stem of the plugin's file.")]
    variant: Annotated[str, Column("The name of the backend's options, or `default` when there are none.")]
    status: Annotated[Status, Column("Only `ok` and `approximate` rows have times.", values=tuple(Status))]
    reason: Annotated[str | None, Column("Why the status is not `ok`.")]

    # The case's use in the user's program
    calls: Annotated[int | None, Column("How often the workload makes this call. Empty means 1.")]
    distinct_shapes: Annotated[
        int | None, Column("How many of the program's shapes this case stands for, where their lengths were grouped.")
    ]
    called_from: Annotated[str | None, Column("The file and line from which the program made most of these calls.")]
    program_backend: Annotated[str | None, Column("The backend that measures what the program called.")]
    program_ms: Annotated[float | None, Column("The mean time of one such call in the program.")]
    program_s: Annotated[float | None, Column("The program's whole time, without `startup_s`.")]
    startup_s: Annotated[
        float | None, Column("The program's time before its first attention call, and in torch.compile.")
    ]

    # The measurement
    load: Annotated[str, Column("Whether the device rested between calls.", values=conditions.LOADS)]
    cache: Annotated[str, Column("Whether the device's cache was flushed before each call.", values=conditions.CACHES)]
    launch: Annotated[
        str | None,
        Column(
            "Whether each call was issued anew, or replayed as a captured graph. Empty means `eager`.",
            values=conditions.LAUNCHES,
        ),
    ]
    time_ms: Annotated[float | None, Column("The median time of a call.")]
    time_low_ms: Annotated[float | None, Column("The lower end of the median's 95% interval.")]
    time_high_ms: Annotated[float | None, Column("The upper end of the median's 95% interval.")]
    samples: Annotated[int | None, Column("The number of samples behind the median.")]
    timer: Annotated[str | None, Column("`cupti`: the time for which the GPU was busy. `host`: the host's clock.")]
    queued_ms: Annotated[
        float | None, Column("Host time for each of many calls issued back to back: what a loop pays.")
    ]
    wall_ms: Annotated[float | None, Column("Host time for one call and its wait.")]
    plan_ms: Annotated[
        float | None,
        Column("Host time for the plugin's `plan`, which an engine pays once a step for all layers."),
    ]
    setup_s: Annotated[
        float | None,
        Column(
            "`prepare` and the first call, with whatever compile caches the libraries find, while other workers "
            "compile too."
        ),
    ]
    flops: Annotated[
        int | None,
        Column(
            "For each visible (query, key) pair: 2 × (head_dim + value_dim) in `fwd`, 2 × (3 × head_dim + 2 × "
            "value_dim) in `bwd`, and their sum in `fwdbwd`."
        ),
    ]
    tflops: Annotated[float | None, Column("`flops` over `time_ms`, in 10¹² a second.")]
    moved_bytes: Annotated[
        int | None,
        Column("The least traffic: each input read once, but for keys that nobody sees, and each output written once."),
    ]
    gb_per_s: Annotated[float | None, Column("`moved_bytes` over `time_ms`, in 10⁹ a second.")]
    peak_mem_mib: Annotated[float | None, Column("Peak memory of one call, above its inputs.")]
    total_mem_mib: Annotated[
        float | None,
        Column(
            "Peak memory of one call, with its inputs. Empty in `bwd`, where those include what the forward pass saved."
        ),
    ]
    clock_mhz: Annotated[int | None, Column("The GPU's median clock during timing.")]
    throttling: Annotated[str | None, Column("A list of what held the clock down.")]

    # The check
    error: Annotated[
        float | None,
        Column(
            "The worst row's relative error, for the tensor and input set that came nearest to failing.", unbounded=True
        ),
    ]
    error_limit: Annotated[float | None, Column("The limit on that error.", unbounded=True)]
    mean_error: Annotated[
        float | None,
        Column("The mean relative error of the result's rows, on the main inputs.", unbounded=True),
    ]
    cause: Annotated[str | None, Column("The mistake that explains a `wrong` row, if one is known.")]
    wrong_on: Annotated[
        str | None,
        Column("The input set on which a single call is wrong. Empty if the row failed in any other way."),
    ]
    wrong_outputs: Annotated[str | None, Column("A list of the outputs that are past the limit in that call.")]
    tolerance: Annotated[
        float | None,
        Column("The `--tolerance` on the mean error, under which a row may be `approximate`."),
    ]
    baseline: Annotated[
        str | None, Column("The backend and variant that `output_diff` and `gradient_diff` compare with.")
    ]
    output_diff: Annotated[
        float | None, Column("The largest absolute difference from the baseline's output.", unbounded=True)
    ]
    output_step: Annotated[float | None, Column("One rounding step of the largest output.", unbounded=True)]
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
            "Where the backend ran, unless in attnbench's own interpreter. JSON, with any of `python`, "
            "`import_path` (a list) and `requires` (a list of requirements). Under `--against`, the "
            "earlier code has its `revision` too."
        ),
    ]
    options: Annotated[str | None, Column("The variant's options, as JSON.")]
    mask_path: Annotated[str | None, Column("How the backend got the mask: `native` (a flag), `block` or `dense`.")]
    detail: Annotated[str | None, Column("What the plugin says that it ran.")]
    kernels: Annotated[
        str | None, Column("A list of the kernels of one call. A name over 160 characters ends in a digest.")
    ]
    kernel_ms: Annotated[str | None, Column("A list of the time in each of those kernels.")]
    kernel_launches: Annotated[
        str | None,
        Column(
            "A list of how each of those kernels was first launched, as `grid=8x1x1 block=384x1x1 registers=168 "
            "shared=231424`, with registers for each thread and bytes for each block. A copy has `-`."
        ),
    ]
    warnings: Annotated[str | None, Column("A list of reasons to doubt the row, each with its remedy.")]

    # Where it ran
    vendor: Annotated[str | None, Column("The device's maker.")]
    device: Annotated[str | None, Column("The device's name.")]
    form_factor: Annotated[str | None, Column("`SXM` or `PCIe`, where the GPU's name tells.")]
    device_id: Annotated[str | None, Column("As in `--device`.")]
    device_uuid: Annotated[str | None, Column("The GPU's own identifier.")]
    peak_tflops: Annotated[
        float | None,
        Column(
            "The GPU's ceiling for dense tensor-core work in the case's dtype, at its top clock. Empty for "
            "strict float32."
        ),
    ]
    peak_gb_per_s: Annotated[float | None, Column("The GPU's ceiling for memory traffic, at its top clock.")]
    sm_count: Annotated[int | None, Column("The GPU's streaming multiprocessors.")]
    driver: Annotated[str | None, Column("The version of the device's driver.")]
    framework: Annotated[str | None, Column("The plugin's `FRAMEWORK`.")]
    versions: Annotated[
        str | None, Column("Of the framework and of what the plugin imports, as `name=version` with spaces between.")
    ]
    plugin_digest: Annotated[
        str | None,
        Column(
            "A digest of the code that ran: the plugin, what it imports beside it, and the C or CUDA files it names."
        ),
    ]
    commit: Annotated[
        str | None,
        Column("The commit of the git repository that holds the plugin. It ends in `-dirty` if there were changes."),
    ]
    committed_at: Annotated[str | None, Column("The date of that commit, in UTC, as `2026-01-31T09:30:00Z`.")]
    shard: Annotated[int | None, Column("The I of `--shard I/N`.")]
    shards: Annotated[int | None, Column("The N of `--shard I/N`.")]
    shard_rows: Annotated[
        int | None,
        Column(
            "The number of rows in this row's shard. 0 if the shard was resumed with a plan that does not give it"
            " this case."
        ),
    ]
    plan_digest: Annotated[str | None, Column("A digest of the ids of all cases that were divided into shards.")]
    timeout_s: Annotated[float | None, Column("The `--timeout` that the row ran under.")]
    seed: Annotated[int | None, Column("The seed of the inputs.")]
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
    """For cells whose names are data, such as a case's properties. Elsewhere write `Row(...)`, which mypy checks."""
    return cast(Row, cells)


def empty_row() -> Row:
    return as_row(dict.fromkeys(COLUMNS))


def cell(row: Row, column: str) -> Any:
    """For a column whose name is data."""
    return row[column]  # type: ignore[literal-required]


def key_of(row: Row) -> Key:
    return tuple(cell(row, name) for name in KEY)


def plain_text(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def stored_name(name: str) -> str:
    """A backend's or a variant's, as it comes back from a file."""
    return plain_text(name).strip() or "_"


def split_list(text: str | None) -> list[str]:
    return text.split(LIST_SEPARATOR) if text else []
