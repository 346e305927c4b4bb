"""Reads result files of earlier releases as if they had today's columns. No other module knows of earlier formats.

A new column or property needs nothing here: it is optional, and reads as empty where a file lacks it. Add it to
`_FILLS` if old rows imply a value. When a release is made, list the columns that it added in `_ADDED_BY_RELEASE`.
"""

from collections.abc import Callable
from typing import Any

from attnbench.operators.registry import PROPERTIES
from attnbench.results.columns import COLUMNS, Row, as_row, cell
from attnbench.results.damage import has_its_id, id_needs_a_file

_IN_EVERY_FILE = """
    schema scenario case_id backend variant status reason batch heads kv_heads seq kv_seq head_dim value_dim dtype mask
    phase scale softcap alibi lse stop_gradient precision memory_layout logit_gain load cache time_ms time_low_ms
    time_high_ms samples timer queued_ms wall_ms setup_s flops tflops moved_bytes gb_per_s peak_mem_mib total_mem_mib
    clock_mhz throttling error error_limit baseline output_diff output_step gradient_diff options mask_path detail
    kernels kernel_ms warnings vendor device form_factor driver framework versions plugin_digest seed started_at
"""
_ADDED_BY_RELEASE = {
    "4921d4e": """
        plugin environment device_id device_uuid peak_tflops peak_gb_per_s shard shards shard_rows plan_digest timeout_s
    """,
    "9f2b4f8": """
        requests page_size latent kv_dtype bias bias_gradient sinks logit_shift value_outlier inputs launch plan_ms
        mean_error tolerance kernel_launches sm_count
    """,
}
# The value of an empty cell, for columns in which today's rows always have one.
_FILLS: dict[str, Callable[[Row], Any]] = {
    "operator": lambda row: "softmax",
    "launch": lambda row: "eager",
    "device_id": lambda row: {"nvidia": "cuda", None: None}.get(row["vendor"], "cpu"),
}

REQUIRED_COLUMNS = tuple(_IN_EVERY_FILE.split())


def read_migrated(names: list[str], read: Callable[[set[str]], list[Row]]) -> list[Row]:
    """The rows of a table whose header has `names`.

    A user may have added a column to an old file under a name that a later release took, such as `bias`. `read` is
    given those names, and keeps their columns as the user's text.
    """
    theirs = _users_columns(names)
    rows = read(theirs)
    # A recent file whose columns were moved and deleted can look old. Its ids then show that the properties are ours.
    if theirs & PROPERTIES.keys() and not all(map(_fits_its_id, {row["case_id"]: row for row in rows}.values())):
        rows = read(theirs - PROPERTIES.keys())
    for row in rows:
        row |= as_row({name: fill(row) for name, fill in _FILLS.items() if cell(row, name) is None})
    return rows


def _users_columns(names: list[str]) -> set[str]:
    """A release writes all of its columns, each in a fixed place.

    So a column is the user's if the file lacks most of those that came with it, or lacks some and has it elsewhere.
    """
    released = [added.split() for added in _ADDED_BY_RELEASE.values()]
    unreleased = list(COLUMNS.keys() - set(REQUIRED_COLUMNS).union(*released))
    theirs = set()
    for added in (*released[1:], unreleased):  # nobody had a file before the first release
        present = [name for name in added if name in names]
        if len(present) <= len(added) // 4:
            theirs.update(present)
        elif len(present) == 1 or len(present) < len(added):
            theirs |= {name for name in present if _place(name, names) != _place(name, list(COLUMNS))}
    return theirs


def _place(name: str, names: list[str]) -> list[str]:
    """The nearest required column before this one, if there is any."""
    return [other for other in names[: names.index(name)] if other in REQUIRED_COLUMNS][-1:]


def _fits_its_id(row: Row) -> bool:
    return id_needs_a_file(row) or has_its_id(row)
