"""`attnbench doctor`."""

from typing import Any

import typer

from attnbench.ui.cli import options


@options.with_run_options(["device", "python", "import_path", "require", "install"])
def command(targets: options.Targets = None, backend: options.Backends = None, **given: Any) -> None:
    """Show which backends can run here, and how to fix the others."""
    from attnbench.ui.cli.doctor import run_doctor

    request = options.request_from(given)
    raise typer.Exit(run_doctor([*(targets or []), *(backend or [])], request.device, request.environment_options))
