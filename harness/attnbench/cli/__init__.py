"""The command line."""

import signal
import sys

from attnbench.errors import InputError
from attnbench.results.columns import plain_text
from attnbench.results.store import SaveError

INTERRUPTED = 130


def main() -> None:
    from attnbench.cli.app import app

    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    try:
        app(prog_name="attnbench")
    except (InputError, SaveError) as error:
        print(f"error: {plain_text(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
