"""Reading a shape list. Whatever is skipped or assumed goes into the remarks."""

from pathlib import Path

from attnbench.errors import InputError, located
from attnbench.operators.grid import MOST_CASES, expand, overridden
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.input_files import with_input_files
from attnbench.plan.shapes.headers import KNOWN, properties_of
from attnbench.plan.shapes.row import NUMERIC, grid_of
from attnbench.plan.shapes.weights import COUNTS, TIMES, take_weights
from attnbench.plan.workload import CountedCase, Workload
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import LENGTHS
from attnbench.results.spreadsheets.reader import NoHeader, read_tables
from attnbench.results.spreadsheets.table import Table, squash
from attnbench.text import read_bytes

_MOST_BYTES = 256 << 20
_MOST_ENTRIES = 10 * MOST_CASES  # before equal ones are added up
_SUMMARIES = ("total", "totals", "grandtotal", "subtotal", "sum", "average", "mean", "summe", "gesamt")
_BASIC = {name: one.default_help or one.default for name, one in PROPERTIES.items() if one.always_in_id and one.default}
_USUAL = _BASIC | {"dtype": "the device's default"}
_EXAMPLE = "Start with a header such as batch,heads,seq,head_dim, and give a case in each row below it."


def read_shapes(path: Path, default_dtype: str, overrides: Grid) -> Workload:
    entries: list[CountedCase] = []
    remarks: list[str] = []
    with located(str(path)):
        try:
            tables = read_tables(read_bytes(path, _MOST_BYTES), KNOWN)
        except NoHeader:
            raise InputError(f"no line names a property of a case. {_EXAMPLE}") from None
        if (count := sum(len(table.records) for table in tables)) > MOST_CASES:
            raise InputError(f"it has {count:,} rows, and the limit is {MOST_CASES:,}. Split it into several runs.")
        for table in tables:
            entries += _entries_of(table, path.parent, default_dtype, overrides, remarks)
        if not entries:
            raise InputError(f"it has no cases. {_EXAMPLE}")
    indented = [f"  {remark}" for remark in dict.fromkeys(remarks)]
    return Workload.added_up(path.stem, entries, [f"Read {path}:", *indented] if indented else [])


def _entries_of(table: Table, folder: Path, dtype: str, overrides: Grid, remarks: list[str]) -> list[CountedCase]:
    """Adds to `remarks` what it skips or assumes."""
    has_values = [any(table.cells(index)) for index in range(len(table.header))]
    with located(f"line {table.line}"):
        names = properties_of(table.header, has_values)
    if "precision" in names and "dtype" not in names and _holds_dtypes(table, names.index("precision")):
        names[names.index("precision")] = "dtype"
    columns = {name: index for index, name in enumerate(names) if name}
    table.square(list(columns.values()))
    notation = table.notation([index for name, index in columns.items() if name in (*NUMERIC, *COUNTS, *TIMES)])
    skipped = [*table.notes, *([] if table.records else [table.line])]
    defaults: dict[str, list[int]] = {}
    found: list[CountedCase] = []
    uncalled: list[int] = []
    for line, record in table.records.items():
        cells = {name: text for name, index in columns.items() if (text := record[index].strip())}
        if not cells.keys() - {"calls"} or squash(next(filter(str.strip, record))) in _SUMMARIES:
            skipped.append(line)
            continue
        with located(f"line {line}"):
            weights = take_weights(cells, notation)
            grid, *_ = grids = with_input_files(overridden(grid_of(cells, notation, folder), overrides))
            cases = expand(grids, dtype)
        if weights.get("calls") == 0:
            uncalled.append(line)
            continue
        if overrides:  # the program's times are of other cases
            weights = {name: weights[name] for name in COUNTS if name in weights}
        if "calls" in columns and "case_id" not in table.header:
            weights.setdefault("distinct_shapes", 1)
        found += [CountedCase(case, **weights) for case in cases]
        if len(found) > _MOST_ENTRIES:
            raise InputError(f"its rows and the options make over {MOST_CASES:,} cases. Split it into several runs.")
        for name in _USUAL:
            if name not in grid and not (name in LENGTHS and any(grid.get("requests", ()))):
                defaults.setdefault(name, []).append(line)
    if "program_backend" in columns and "case_id" not in table.header and not skipped and not uncalled:
        return found  # a recording has nothing to explain
    remarks += _about_columns(table.header, names, has_values)
    if skipped:
        remarks.append(f"skipped as a title, comment or total: {_lines(sorted(skipped))}")
    if uncalled:
        remarks.append(f"skipped, since it has no calls: {_lines(uncalled)}")
    for name, lines in defaults.items():
        where = f"is empty on {_lines(lines)}" if name in columns else "is not given"
        remarks.append(f"{name} {where}, so it is {_USUAL[name]}")
    if "case_id" in table.header:  # a result file repeats each case for each backend
        return list({entry.case.id: entry for entry in found}.values())
    return found


def _about_columns(header: list[str], names: list[str | None], has_values: list[bool]) -> list[str]:
    renamed, ignored = [], []
    for index, (written, name) in enumerate(zip(header, names, strict=True)):
        if name and squash(written) != squash(name):
            renamed.append(f"{written!r} is {name}")
        elif not name and has_values[index]:
            ignored.append(repr(written) if written else f"number {index + 1}")
    lists = {"columns": renamed, "ignored columns": ignored}
    return [f"{title}: {', '.join(entries)}" for title, entries in lists.items() if entries]


def _holds_dtypes(table: Table, index: int) -> bool:
    """Many people call the dtype its precision."""
    try:
        return bool([PROPERTIES["dtype"].parse(cell) for cell in table.cells(index) if cell])
    except InputError:
        return False


def _lines(lines: list[int]) -> str:
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' if len(lines) > 1 else ''} {', '.join(map(str, lines[:5]))}{more}"
