"""The program: one command for each module in `commands/`."""

import importlib
import pkgutil

import typer

from attnbench.ui.cli import commands

app = typer.Typer(
    help="Check attention implementations against float64, then time them on one clock.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

for _module in pkgutil.iter_modules(commands.__path__):
    app.command(_module.name)(importlib.import_module(f"{commands.__name__}.{_module.name}").command)
