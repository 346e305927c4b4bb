"""`attnbench profile`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from attnbench.ui.cli import options

CONTEXT = {"allow_interspersed_args": False, "ignore_unknown_options": True}  # the rest belongs to the script


@options.with_run_options(("device", "gpu", "timeout"))
def command(
    program: Annotated[
        list[str] | None,
        Argument(metavar="SCRIPT.py [ARGS]...", help="The script to run, or -m MODULE, followed by its arguments."),
    ] = None,
    backend: options.Backends = None,
    interpreter: Annotated[
        str | None,
        Option("--python", metavar="PATH", help="Run the program and the backends with this Python interpreter."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder for workload.csv and results.csv. Default: a new one in results/runs/."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the files in --out if they exist.")] = False,
    record_only: Annotated[
        bool, Option("--record-only", help="Only record the calls in workload.csv, without comparing backends.")
    ] = False,
    seconds: Annotated[
        float | None, Option(metavar="N", help="Stop the program this many seconds after its first attention call.")
    ] = None,
    **given: Any,
) -> None:
    """Record a script's attention calls, and find faster backends."""
    from attnbench.ui.cli import profile

    request = options.request_from(given, backends=backend or ())
    raise typer.Exit(profile.run(program or [], interpreter, request, out, overwrite, record_only, seconds))
