"""The program: one command for each module in `commands/`."""

import importlib
import pkgutil
from typing import Annotated

import typer

from attnbench.ui.cli import commands

VERSION = "0.1.0"  # as in pyproject.toml. A checkout that is not installed has no metadata to ask.

app = typer.Typer(
    help="Compare attention implementations: check each against a float64 reference, then time those that pass.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"attnbench {VERSION}")
        raise typer.Exit


@app.callback()
def _program_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", is_eager=True, callback=_print_version)
    ] = False,
) -> None:
    pass


for _module in pkgutil.iter_modules(commands.__path__):
    _found = importlib.import_module(f"{commands.__name__}.{_module.name}")
    app.command(_module.name, context_settings=getattr(_found, "CONTEXT", None))(_found.command)
