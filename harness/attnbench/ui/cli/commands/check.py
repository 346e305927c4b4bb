"""`attnbench check`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from attnbench.problem.grid import parse_options
from attnbench.ui.cli import options


@options.with_case_options
def command(
    targets: options.Targets = None,
    backend: options.Backends = None,
    device: options.Device = None,
    gpu: options.Gpu = None,
    timeout: options.Timeout = 600,
    seed: options.Seed = 0,
    python: options.Pythons = None,
    import_path: options.ImportPaths = None,
    require: options.Requirements = None,
    install: options.Install = False,
    markdown: Annotated[Path | None, Option(metavar="FILE.md", help="Also write the table there.")] = None,
    **axes: Any,
) -> None:
    """Run the conformance suite. Nothing is timed; the case options narrow it."""
    from attnbench.plan.provisioning import EnvironmentOptions
    from attnbench.plan.request import Request
    from attnbench.plan.sources import Source
    from attnbench.ui.cli.check import run_check

    request = Request(
        source=Source(overrides=parse_options(axes)),
        backends=[*(targets or []), *(backend or [])],
        environment_options=EnvironmentOptions(python or (), import_path or (), require or (), install),
        device=device,
        gpu=gpu,
        timeout_s=timeout,
        seed=seed,
    )
    raise typer.Exit(run_check(request, markdown))
