"""`attnbench list`."""


def command() -> None:
    """Show the backends, scenarios and masks."""
    from attnbench.ui.cli.listing import print_everything

    print_everything()
