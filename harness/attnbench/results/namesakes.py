"""A column that a user added to a result file, under a name that a property has taken since."""

from attnbench.errors import InputError
from attnbench.problem.properties import LATER, PROPERTIES
from attnbench.results.columns import as_row
from attnbench.results.damage import has_its_id, restore_scales
from attnbench.results.spreadsheets.table import Table
from attnbench.results.values import Values


def is_users_own(table: Table, names: list[str], columns: list[Values], index: int) -> bool:
    """Whether the column has something to say, but only on rows whose ids show that their cases lack the property."""
    telling = [
        record for record in table.records.values() if not _is_default(names[index], columns[index], record[index])
    ]
    return bool(telling) and all(_has_no_later_property(names, columns, record) for record in telling)


def _is_default(name: str, column: Values, cell: str) -> bool:
    try:
        return column[cell] in (None, PROPERTIES[name].default)
    except InputError:
        return False


def _has_no_later_property(names: list[str], columns: list[Values], record: list[str]) -> bool:
    try:
        cells = zip(names, columns, record, strict=True)
        row = as_row(dict.fromkeys(LATER) | {name: column[cell] for name, column, cell in cells if name not in LATER})
    except InputError:
        return False
    restore_scales([row])
    return has_its_id(row)
