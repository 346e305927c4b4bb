"""A worker's entry point: `python boot.py MODULE CLASS CHANNEL_FD CORE...`. attnbench need not be installed."""

import contextlib
import faulthandler
import importlib
import importlib.util
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    module, server, channel, *cores = sys.argv[1:]
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # sent on a timeout, so that the log shows where it hung
    with contextlib.suppress(OSError):  # when the host runs out of memory, let a worker die, not the coordinator
        Path("/proc/self/oom_score_adj").write_text("1000")
    if hasattr(os, "sched_setaffinity"):  # before any library counts the cores
        os.sched_setaffinity(0, map(int, cores))
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    # Only the package is loaded: its parent on sys.path would bring the coordinator's other libraries along.
    spec = importlib.util.spec_from_file_location("attnbench", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["attnbench"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)

    from attnbench.runtime.bytecode import refuse_stale_bytecode
    from attnbench.runtime.relocation import relocate_imports
    from attnbench.runtime.serve import serve

    refuse_stale_bytecode()
    relocate_imports()
    serve(getattr(importlib.import_module(module), server), int(channel))


if __name__ == "__main__":
    main()
