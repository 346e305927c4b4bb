"""The lock that keeps a second run off a device."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from attnbench.runtime.devices.base import Device


@contextlib.contextmanager
def exclusive(devices: list[Device], warn: Callable[[str], None]) -> Iterator[None]:
    by_lock = {device.uuid or device.kind: device for device in devices}
    with contextlib.ExitStack() as stack:
        for name in sorted(by_lock):  # in one order, or two runs could wait for each other
            stack.enter_context(_locked(name, by_lock[name], warn))
        yield


@contextlib.contextmanager
def _locked(name: str, device: Device, warn: Callable[[str], None]) -> Iterator[None]:
    # Not TMPDIR, which schedulers set for each job. Read-only, so that every user can open the same file.
    path = Path(os.environ.get("ATTNBENCH_LOCK_DIR", "/tmp")) / f"attnbench-{name}.lock"
    with contextlib.ExitStack() as stack:
        try:
            with contextlib.suppress(FileExistsError):
                path.touch(exist_ok=False)
                path.chmod(0o444)
            lock = stack.enter_context(path.open("rb"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                warn(f"another attnbench run is using {device}; waiting for it to finish")
                fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            warn(f"cannot lock {path} ({error.strerror}), so runs may disturb each other; set ATTNBENCH_LOCK_DIR")
        yield
