"""Records a whole program for `attnbench profile`, which starts it with `environment`.

Python then imports `startup/sitecustomize.py` before the script, so the script runs exactly as it does by hand. So do
the Python processes that it starts. The first of them to make an attention call records, unless it only loads data.
"""

import atexit
import contextlib
import os
import sys
import threading
from pathlib import Path
from typing import NoReturn

from attnbench.integrations.recording.session import Recording, is_recording_rank
from attnbench.integrations.recording.workload_file import omissions

# The files through which the recording process talks to the command
CLAIMED, NOTES, DEVICE, TIME_IS_UP, OTHERS, LOADERS = "claimed", "notes", "device", "time-is-up", "others", "loaders"
_OF_OTHERS = "Several processes made attention calls, and only the first of them was recorded."


def environment(workload: Path, messages: Path, seconds: float | None, any_rank: bool) -> dict[str, str]:
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "ATTNBENCH_PROFILE_WORKLOAD": str(workload.absolute()),
        "ATTNBENCH_PROFILE_MESSAGES": str(messages),
        "ATTNBENCH_PROFILE_SECONDS": str(seconds or 0),
        "ATTNBENCH_PROFILE_ANY_RANK": "1" * any_rank,
    }


def _may_record() -> bool:
    return bool(os.environ.get("ATTNBENCH_PROFILE_ANY_RANK")) or is_recording_rank()


def _is_loading_data() -> bool:
    data = sys.modules.get("torch.utils.data")
    return bool(data and data.get_worker_info())


class ProgramRecording(Recording):
    has_startup = True

    def __init__(self) -> None:
        super().__init__(Path(os.environ["ATTNBENCH_PROFILE_WORKLOAD"]))
        self._messages = Path(os.environ["ATTNBENCH_PROFILE_MESSAGES"])
        self._seconds = float(os.environ["ATTNBENCH_PROFILE_SECONDS"])
        self._owner = 0  # no process has claimed the file yet

    def on_first_call(self) -> None:
        if not _may_record():  # a process from `torch.multiprocessing.spawn` may have set its rank by now
            return
        if (is_loader := _is_loading_data()) or not self._claim():
            with contextlib.suppress(OSError):  # the command may have ended
                (self._messages / (LOADERS if is_loader else OTHERS)).touch()
            return
        self._owner = os.getpid()
        super().on_first_call()
        if self._seconds:
            timer = threading.Timer(self._seconds, self._stop)
            timer.daemon = True
            timer.start()

    def _claim(self) -> bool:
        with contextlib.suppress(OSError):
            (self._messages / CLAIMED).touch(exist_ok=False)
            return True
        return False

    def save(self) -> None:
        if (self._messages / OTHERS).exists():
            self.recorder.notes[_OF_OTHERS], self.recorder.has_hidden_calls = None, True
        super().save()
        for name, text in {DEVICE: self.recorder.device_kind, NOTES: "\n".join(omissions(self.recorder))}.items():
            (partial := self._messages / "partial").write_text(text, errors="replace")
            partial.replace(self._messages / name)

    def finish(self) -> None:
        try:
            super().finish()
        except OSError as error:
            print(f"attnbench cannot write {self.path}: {error.strerror}.", file=sys.stderr)

    def _stop(self) -> None:
        self.finish()
        (self._messages / TIME_IS_UP).touch()


_hooks = contextlib.ExitStack()  # never closed, since other threads may be inside attention as Python exits


def start() -> None:
    if not _may_record():
        return
    recording, exit_at_once = ProgramRecording(), os._exit

    def save_and_exit(status: int) -> NoReturn:
        try:
            recording.finish()
        finally:
            exit_at_once(status)

    _hooks.enter_context(recording.hooked())
    atexit.register(recording.finish)
    os._exit = save_and_exit  # multiprocessing ends its forked children so
