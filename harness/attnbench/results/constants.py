"""The columns that must be constant within one run's file. `--resume` and `merge` both enforce them."""

from collections.abc import Callable
from dataclasses import dataclass

from attnbench.results.columns import Row
from attnbench.results.standing import revision_of
from attnbench.results.wording import row_label


@dataclass(frozen=True)
class Constant:
    column: str
    scope: str  # the rows that must agree: those of the "run", of one "backend", or of one "variant"
    change: str  # what a difference means. {} stands for the backend or variant.
    exempts: Callable[[Row], object] = lambda row: False  # the rows whose cell says nothing

    def group_of(self, row: Row) -> str:
        return "" if self.scope == "run" else row["backend"] if self.scope == "backend" else row_label(row)

    def is_known_in(self, row: Row) -> bool:
        return self.column in row and not self.exempts(row)

    def change_in(self, row: Row) -> str:
        return self.change.format(self.group_of(row))


CONSTANTS = (
    Constant("seed", "run", "it is from another set-up"),
    Constant("tolerance", "run", "it is from another set-up"),
    # An earlier revision runs from a folder that differs between checkouts. Today's rows have the rest.
    Constant("environment", "backend", "{} was given another environment", exempts=revision_of),
    Constant("plugin_digest", "backend", "the plugin {} was edited, or code that it imports was"),
    Constant("versions", "backend", "a library of {} has changed", exempts=lambda row: not row["versions"]),
    Constant("options", "variant", "{} has changed"),
)
