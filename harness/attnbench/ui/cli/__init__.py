"""The command line."""

import errno
import io
import os
import signal
import sys

from attnbench.errors import InputError
from attnbench.results.columns import plain_text
from attnbench.results.store import SaveError

INTERRUPTED = 130
_BISECT_ABORT = 128


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # so that an ASCII locale cannot stop the tables from printing
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    try:
        try:
            _dispatch()
        finally:
            if sys.stdout:  # None where it was closed
                sys.stdout.flush()
    except ModuleNotFoundError as error:  # `make PYTHON=...` installs nothing
        print(f"error: this interpreter lacks {error.name}. Install it, or let `make` set up .venv.", file=sys.stderr)
        sys.exit(2)
    except (InputError, SaveError) as error:
        print(f"error: {plain_text(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        _give_up(error)
    except MemoryError:
        sys.exit("error: this machine ran out of memory. Free some, or run fewer cases at once.")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _give_up(error: OSError) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries to flush it again as it exits
    if isinstance(error, BrokenPipeError):  # as under `| head`
        sys.exit(1)
    where = plain_text(str(error.filename or "the output"))
    remedy = "Free some space, or write elsewhere" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
    sys.exit(f"error: {where}: {error.strerror or error}. {remedy}; finished rows are in their file.")


def _dispatch() -> None:
    if sys.argv[1:] == ["list"]:  # it has no options, and starting typer's parser would double its time
        from attnbench.ui.cli.listing import print_everything

        print_everything()
    else:
        from attnbench.ui.cli.app import app

        try:
            app(prog_name="attnbench")
        except SystemExit as ending:
            _stop_bisect_on_bad_usage(ending)
            raise


def _stop_bisect_on_bad_usage(ending: SystemExit) -> None:
    """The parser exits with 2, which `git bisect run` would take for a bad commit, at every step."""
    if ending.code == 2 and any(argument.startswith("--against") for argument in sys.argv):
        from attnbench.plan.git import is_bisecting

        if is_bisecting():
            sys.exit(_BISECT_ABORT)
