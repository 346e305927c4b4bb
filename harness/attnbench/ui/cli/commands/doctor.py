"""`attnbench doctor`."""

import typer

from attnbench.ui.cli import options


def command(
    targets: options.Targets = None,
    backend: options.Backends = None,
    device: options.Device = None,
    python: options.Pythons = None,
    import_path: options.ImportPaths = None,
    require: options.Requirements = None,
    install: options.Install = False,
) -> None:
    """Report the device, the timer, and whether each backend can run; if not, why, and the fix."""
    from attnbench.plan.provisioning import EnvironmentOptions
    from attnbench.ui.cli.doctor import run_doctor

    environment_options = EnvironmentOptions(python or (), import_path or (), require or (), install)
    raise typer.Exit(run_doctor([*(targets or []), *(backend or [])], device, environment_options))
