"""`make docs`: writes the manual's pages of options and columns from the code that defines them."""

import inspect
from pathlib import Path
from typing import Any

import typer

from attnbench.operators.registry import PROPERTIES
from attnbench.results.columns import COLUMNS
from attnbench.results.migration import REQUIRED_COLUMNS
from attnbench.results.schema import json_type
from attnbench.ui.cli.app import app

FOLDER = Path(__file__).resolve().parents[1] / "docs/reference"
_NOTE = "<!-- `make docs` writes this page. Edit the descriptions in the code. -->"


def commands_page() -> str:
    """An option that several commands share is described under the first of them."""
    commands: dict[str, Any] = dict(typer.main.get_group(app).commands)
    flags = ", ".join(f"`{one.opts[0]}`" for one in commands["compare"].params if one.name in PROPERTIES)
    lines = [_NOTE, "# Commands and options", "", "`attnbench COMMAND --help` prints the same, with the defaults.", ""]
    lines.append(f"The *case options* set [the properties of a case](cases.md), and each takes a comma list: {flags}.")
    described: set[tuple[str, str]] = set()
    for name in sorted(commands, key=lambda name: name != "compare"):
        command = commands[name]
        options = [one for one in command.params if one.param_type_name == "option" and not one.hidden]
        takes_cases = set(PROPERTIES) <= {one.name for one in options}
        own = [one for one in options if not (takes_cases and one.name in PROPERTIES)]
        shared = [f"`{one.opts[0]}`" for one in own if _identity(one) in described] + ["the case options"] * takes_cases
        usage = [one.metavar or one.name.upper() for one in command.params if one.param_type_name == "argument"]
        summary = " ".join(inspect.cleandoc(command.help or "").partition("\n\n")[0].split())
        lines += ["", f"## {' '.join([name, *usage])}", "", summary]
        if new := [one for one in own if _identity(one) not in described]:
            lines += ["", "| option | meaning |", "|---|---|", *map(_option_row, new)]
        if shared:
            lines += ["", f"It also takes {', '.join(shared)}."]
        described.update(map(_identity, own))
    return "\n".join(lines) + "\n"


def columns_page() -> str:
    properties = ", ".join(f"`{name}`" for name in COLUMNS if name in PROPERTIES)
    lines = [_NOTE, "# Columns", ""]
    lines.append(f"A row of [the result CSV](format.md) has [its case's properties](cases.md): {properties}.")
    lines += ["", "These are its other columns. One that is marked ? may be absent, and then reads as empty."]
    lines += ["", "| column | type | meaning |", "|---|---|---|"]
    for name, column in COLUMNS.items():
        if name not in PROPERTIES:
            kind = ", ".join(f"`{value}`" for value in column.values) or json_type(column)
            lines.append(f"| `{name}`{'?' * (name not in REQUIRED_COLUMNS)} | {kind} | {_cell(column.about)} |")
    return "\n".join(lines) + "\n"


def _identity(option: Any) -> tuple[str, str]:
    return option.opts[0], option.help


def _option_row(option: Any) -> str:
    spelling = " ".join(filter(None, [option.opts[0], option.metavar]))
    return f"| `{_cell(spelling)}` | {_cell(option.help)} |"


def _cell(text: str) -> str:
    return text.replace("|", r"\|")


PAGES = {FOLDER / "commands.md": commands_page, FOLDER / "columns.md": columns_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
