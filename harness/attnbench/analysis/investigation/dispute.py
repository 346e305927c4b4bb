"""The report of `attnbench why` as Markdown, for an issue or a pull request."""

import contextlib
from collections.abc import Collection, Iterable, Sequence

from attnbench.analysis.investigation.pairs import Pair, conditions, most_telling
from attnbench.analysis.investigation.selection import spelling
from attnbench.analysis.markdown import block, cell, code, prose
from attnbench.analysis.repro.rerun import SHAPES_FILE, rerun_of
from attnbench.analysis.repro.script import Script
from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.results.columns import Row
from attnbench.results.wording import case_title


class MarkdownReport:
    """It collects the lines, headings and tables that `why` would print."""

    most_cases = None

    def __init__(self) -> None:
        self._blocks: list[str] = []

    def line(self, text: str = "") -> None:
        self._blocks += [prose(text)] if text else []

    def items(self, texts: Iterable[object]) -> None:
        self._blocks.append("\n".join(f"- {prose(str(text))}" for text in texts))

    def heading(self, text: str) -> None:
        self._blocks.append(f"### {prose(text)}")

    def table(self, columns: Sequence[str], lines: Iterable[Sequence[object]], right: Collection[str] = ()) -> None:
        rule = ["--:" if name in right else "---" for name in columns]
        cells = (list(map(_cell, map(str, line))) for line in lines)
        self._blocks.append("\n".join(f"| {' | '.join(line)} |" for line in (columns, rule, *cells)))

    def text(self, pairs: list[Pair]) -> str:
        """Returns the report under a title, followed by what a reader needs to repeat the measurement."""
        a, b = pairs[0].a, pairs[0].b
        self._versions(pairs)
        self._calls(most_telling(pairs))
        self._commands([row for pair in pairs for row in (pair.a, pair.b)])
        return "\n\n".join([f"## {code(spelling(a))} against {code(spelling(b))}", *self._blocks]) + "\n"

    def _versions(self, pairs: list[Pair]) -> None:
        self.heading("Versions")
        columns = ("versions", "driver", "commit", "plugin_digest")
        lines = dict.fromkeys(
            (pair.side(row), conditions(row), *(row.get(name) or "" for name in columns))
            for pair in pairs
            for row in (pair.a, pair.b)
        )
        self.table(("", "device", "libraries", "driver", "commit", "plugin digest"), sorted(lines))

    def _calls(self, pair: Pair) -> None:
        """Adds the code of each call. A user's own plugin is left out, since it may be private."""
        for row in (pair.a, pair.b):
            with contextlib.suppress(InputError):
                if not row["plugin"] and (script := Script(row)).is_built_in:
                    self.heading(f"How {pair.side(row)} is called, for {case_title(row)}")
                    self._blocks.append(block(script.call.code))

    def _commands(self, rows: list[Row]) -> None:
        self.heading("To measure it again")
        for alike in grouped(rows, lambda row: (row["scenario"], conditions(row))).values():
            rerun = rerun_of(alike)
            self._blocks.append(block(rerun.command))
            if rerun.shapes:
                self._blocks += [f"Here {code(SHAPES_FILE)} is:", block(rerun.shapes)]


def _cell(text: str) -> str:
    return cell(text) if "`" in (plain := prose(text)) else plain
