"""`attnbench list`."""


def command() -> None:
    """List the available backends, scenarios and masks."""
    from attnbench.ui.cli.listing import print_everything

    print_everything()
