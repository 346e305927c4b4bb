"""One recording: it installs the hooks, and keeps the workload's file up to date."""

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from attnbench.errors import shortened
from attnbench.integrations.recording.libraries import LIBRARIES, wrapped
from attnbench.integrations.recording.recorder import Recorder
from attnbench.integrations.recording.workload_file import write_workload
from attnbench.runtime.patching import after_import

_SAVE_EVERY_S = 1.0
_MOST_SAVING_SHARE = 0.02  # of the time, since saving holds the GIL


def is_recording_rank() -> bool:
    """Of the processes of one job, the first rank records. Launchers differ in how they tell a process its rank."""
    distributed = sys.modules.get("torch.distributed")
    if getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank() == 0  # type: ignore[union-attr]
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"]
    return all(os.environ.get(name, "0") in ("0", "", "-1") for name in names)


class Recording:
    """The file is saved again and again, for a process that is killed, as a `multiprocessing.Pool` ends its workers.

    The intervals grow to about a second, so that even a short program loses only a small share of its calls.
    """

    has_startup = False

    def __init__(self, path: Path) -> None:
        self.path, self.recorder = path, Recorder(path, self.on_first_call)
        self._owner = os.getpid()  # a forked child inherits all this, and must not write
        self._finished, self._saving = threading.Event(), threading.RLock()

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:

            def hook(name: str, module: ModuleType) -> None:
                try:
                    if name == "torch":
                        self._hook_torch(stack)
                    else:
                        stack.enter_context(wrapped(module, LIBRARIES[name], self.recorder))
                except Exception as error:  # it would otherwise come out of the program's `import`
                    cause = f"{type(error).__name__}: {shortened(str(error), 200)}"
                    print(f"attnbench cannot record {name} ({cause}). It needs torch 2.9 or later.", file=sys.stderr)

            stack.enter_context(after_import({name: functools.partial(hook, name) for name in ("torch", *LIBRARIES)}))
            self.recorder.started = time.perf_counter()
            yield

    def _hook_torch(self, stack: contextlib.ExitStack) -> None:
        from attnbench.integrations.observing import observed
        from attnbench.integrations.recording.compiled import graphs_watched
        from attnbench.integrations.recording.sdpa import SdpaListener

        def watch_graphs(module: ModuleType) -> None:
            stack.enter_context(graphs_watched(module, listener))

        stack.enter_context(observed(listener := SdpaListener(self.recorder)))
        stack.callback(listener.close)
        stack.enter_context(after_import({"torch._dynamo.output_graph": watch_graphs}))

    def on_first_call(self) -> None:
        self._save_so_far()
        threading.Thread(target=self._keep_saving, name="attnbench-record", daemon=True).start()

    def save(self) -> None:
        write_workload(self.recorder, self.has_startup)

    def finish(self) -> None:
        """Saves for the last time."""
        if os.getpid() != self._owner:
            return
        with self._saving:
            if not self._finished.is_set():
                self._finished.set()
                self.recorder.wait_for_the_gpu()
                self.save()

    def _keep_saving(self) -> None:
        took, interval_s = 0.0, _SAVE_EVERY_S / 32
        while not self._finished.wait(max(interval_s, took / _MOST_SAVING_SHARE)):
            interval_s = min(_SAVE_EVERY_S, 1.25 * interval_s)
            began = time.thread_time()
            self._save_so_far()
            took = time.thread_time() - began

    def _save_so_far(self) -> None:
        if os.getpid() == self._owner:
            with self._saving, contextlib.suppress(OSError):  # `finish` reports a full disk
                if not self._finished.is_set():
                    self.save()
