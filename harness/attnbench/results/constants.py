"""The columns that must be constant within one run's file. `--resume` and `merge` both enforce them."""

from dataclasses import dataclass

from attnbench.results.columns import Row
from attnbench.results.wording import row_label


@dataclass(frozen=True)
class Constant:
    column: str
    scope: str  # the rows that must agree: those of the "run", of one "backend", or of one "variant"
    change: str  # what a difference means. {} stands for the backend or variant.
    may_be_unknown: bool = False  # whether an empty cell means unknown

    def group_of(self, row: Row) -> str:
        return "" if self.scope == "run" else row["backend"] if self.scope == "backend" else row_label(row)

    def is_known_in(self, row: Row) -> bool:
        # An earlier revision runs from a folder that differs between checkouts. Today's rows have the rest.
        if self.column == "environment" and '"revision":' in (row.get("environment") or ""):
            return False
        return bool(row.get(self.column)) if self.may_be_unknown else self.column in row

    def change_in(self, row: Row) -> str:
        return self.change.format(self.group_of(row))


CONSTANTS = (
    Constant("seed", "run", "it is from another set-up"),
    Constant("tolerance", "run", "it is from another set-up"),
    Constant("environment", "backend", "{} was given another environment"),
    Constant("plugin_digest", "backend", "the plugin {} was edited, or code that it imports was"),
    Constant("versions", "backend", "a library of {} has changed", may_be_unknown=True),
    Constant("options", "variant", "{} has changed"),
)
