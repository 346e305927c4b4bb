"""Detects damage that a crash or a spreadsheet does to a result file.

It is repaired if the repair is certain, and otherwise the file is refused.
"""

import math
import re

from attnbench.errors import InputError
from attnbench.operators.registry import PROPERTIES, build_case, operator_in
from attnbench.problem.properties import default_scale
from attnbench.results.columns import COLUMNS, SCHEMA, Row, cell
from attnbench.results.spreadsheets.table import Table

_OWN_HEADER = re.compile(rb"schema,.*,started_at\n")
_STAMP = "0000-00-00T00:00:00Z"
_MOST_ROUNDING = 0.01  # only a time of one or two digits can be rounded by more
_WHOLE_DATES = (10, 16, 19)  # lengths at which the start of a stamp is a date in its own right


def without_torn_character(data: bytes) -> bytes:
    """A crash can cut a character in two. A row that ends in anything but its time stamp is dropped in any case."""
    return data.rstrip(bytes(range(128, 256))) if _OWN_HEADER.match(data) else data


def drop_torn_row(table: Table) -> None:
    """A crash can tear only the last line of a file as attnbench writes it, in which the time stamp comes last."""
    ours = [name for name in table.header if name in COLUMNS]
    if table.unfinished is None or table.separator != "," or (table.header[0], ours[-1:]) != ("schema", ["started_at"]):
        return
    *earlier, record = table.records.values()
    place = table.header.index("started_at")
    if record[0] != str(SCHEMA) or len(record) > place + 1 or any("\n" in text.rstrip("\n") for text in record):
        return
    if len(record) == place + 1 and not _is_cut(
        record[place], "".join(earlier[-1][place : place + 1]) if earlier else None
    ):
        return
    del table.records[table.unfinished]
    table.unfinished, table.open_quote = None, False


def _is_cut(stamp: str, stamp_above: str | None) -> bool:
    """Whether it is the start of a time stamp, and not a date that a spreadsheet has shortened."""
    shape = re.sub("[0-9]", "0", stamp)
    if shape == _STAMP or not _STAMP.startswith(shape):
        return False
    return len(shape) not in _WHOLE_DATES if stamp_above is None else stamp_above.endswith("Z")


def restore_scales(rows: list[Row]) -> None:
    """Restores scales that a spreadsheet has rounded, using the case's id to confirm the exact value."""
    exact: dict[tuple[str, float], float] = {}
    for row in rows:
        if row["scale"] != default_scale(row["head_dim"]):
            if (key := (row["case_id"], row["scale"])) not in exact:
                exact[key] = _exact_scale(row)
            row["scale"] = exact[key]


def has_its_id(row: Row) -> bool:
    """Whether `case_id` is that of the case in the row's cells."""
    try:
        case = build_case({name: cell(row, name) for name in PROPERTIES if cell(row, name) is not None})
    except InputError:
        return False
    return case.id == row["case_id"]


def id_needs_a_file(row: Row) -> bool:
    """The id of such a case follows the content of a file, which need not be on this machine."""
    return operator_in(row).id_needs_a_file(row)


def _exact_scale(row: Row) -> float:
    scale, usual = row["scale"], default_scale(row["head_dim"])
    if id_needs_a_file(row):
        return usual if math.isclose(scale, usual, rel_tol=1e-8) else scale
    roots = [round(scale**-2) ** -0.5, 1 / round(1 / scale)] if 1e-4 < scale < 1 else []
    return next((exact for exact in (usual, *roots) if has_its_id(row | {"scale": exact})), scale)


def require_decimal_points(rows_by_line: dict[int, Row]) -> None:
    """A spreadsheet that expects decimal commas takes 1.11855 for 111855. The row then contradicts itself."""
    for line, row in rows_by_line.items():
        time_ms, tflops, flops = row["time_ms"], row["tflops"], row["flops"]
        if time_ms and tflops and flops and time_ms * tflops * 1e9 > 500 * flops:
            raise InputError(
                f"line {line}: time_ms {time_ms:g} and tflops {tflops:g} do not fit flops {flops}. Decimal points seem "
                "to have been taken for thousands: use the original file, or import it with '.' as the decimal mark."
            )


def require_unrounded_times(rows_by_line: dict[int, Row]) -> None:
    """A time that was edited may contradict its rate too, but is not the true time cut to a digit or two."""
    for line, row in rows_by_line.items():
        time_ms = row["time_ms"]
        if not time_ms or not _is_short(time_ms) or not (exact := _time_by_rate(row)):
            continue
        if _MOST_ROUNDING * exact < abs(time_ms - exact) <= 0.501 * _rounding_step(time_ms):
            raise InputError(
                f"line {line}: time_ms {time_ms:g} seems to have been rounded: the row's work and rate give "
                f"{exact:.4g}. Use the original file, or save it again with all its digits."
            )


def _is_short(figure: float) -> bool:
    return math.isfinite(figure) and figure == float(f"{figure:.2g}")


def _time_by_rate(row: Row) -> float | None:
    """On a CPU, the same rounding leaves little or nothing of `tflops`, and more of `gb_per_s`."""
    rates = ((row["flops"], row["tflops"], 1e9), (row["moved_bytes"], row["gb_per_s"], 1e6))
    times = [(_is_short(rate), work / rate / unit) for work, rate, unit in rates if work and rate]
    return min(times, key=lambda time: time[0])[1] if times else None


def _rounding_step(time_ms: float) -> float:
    """The place of its last digit. The zero of 20 counts as a digit."""
    digits, _, exponent = f"{time_ms:.1e}".partition("e")
    return 10.0 ** (int(exponent) - (time_ms >= 10 or not digits.endswith("0")))
