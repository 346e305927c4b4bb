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
        list[str] | None, Argument(metavar="SCRIPT.py [ARGS]...", help="Or -m MODULE [ARGS]..., as for Python.")
    ] = None,
    backend: options.Backends = None,
    interpreter: Annotated[
        str | None, Option("--python", metavar="PATH", help="Run the program and the backends in this interpreter.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For workload.csv and results.csv. Default: under results/runs/.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace those files if they exist.")] = False,
    record_only: Annotated[bool, Option("--record-only", help="Write workload.csv, and compare nothing.")] = False,
    seconds: Annotated[
        float | None, Option(metavar="N", help="Stop the program this long after its first attention call.")
    ] = None,
    **given: Any,
) -> None:
    """Run a script, record its attention calls, and say which backends would make it faster."""
    from attnbench.ui.cli import profile

    request = options.request_from(given, backends=backend or ())
    raise typer.Exit(profile.run(program or [], interpreter, request, out, overwrite, record_only, seconds))
