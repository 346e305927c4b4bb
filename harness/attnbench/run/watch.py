"""`compare --watch`: measuring a plugin again whenever its code is saved."""

import contextlib
import time
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

from attnbench.errors import InputError
from attnbench.judge.server import ReferenceServer
from attnbench.paths import is_builtin_backend, log_folder_of
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Job
from attnbench.plan.provisioning import provide
from attnbench.results.columns import Row, key_of
from attnbench.results.reader import read_rows
from attnbench.results.store import Store, claim
from attnbench.run.comparison import Comparison
from attnbench.run.device_lock import exclusive
from attnbench.run.observer import Observer
from attnbench.run.pool import Pool
from attnbench.run.process import Failure
from attnbench.run.rounds import Run
from attnbench.run.rows import identity

_POLL_S = 0.05  # files are read, since a network file system sends no events


class EditWatcher:
    def __init__(self, comparison: Comparison, observer: Observer) -> None:
        self._comparison, self._observer, self._plan = comparison, observer, comparison.plan
        self._watched = list(filter(_has_own_code, self._plan.backends))
        if not self._watched:
            raise InputError("--watch needs a plugin of your own to watch. Add --backend FILE.py.")
        if len(comparison.devices) > 1 or comparison.request.shard:
            raise InputError("--watch measures on one device, here. Name one with --device, and drop any --shard.")

    def saves(self, path: Path) -> Generator[tuple[list[Backend], list[Row]]]:
        """After the comparison has filled the file: for each save, who was edited, and the plan's rows. Never ends."""
        settings = replace(self._comparison.settings(log_folder_of(path).absolute())[0], watching=True)
        with claim(path), contextlib.closing(Pool(settings)) as pool:
            store, edited = Store(path, read_rows(path)), self._watched

            def save(job: Job, row: Row) -> None:
                store.add(row)
                self._observer.row(row)

            with exclusive([settings.device], self._observer.warn), contextlib.suppress(Failure):
                for case in self._plan.cases:
                    pool.open_case(case)
                pool.reference.ask(ReferenceServer.close)
            while True:
                for backend in edited:
                    pool.await_edit(backend)
                self._observer.say(f"Watching {', '.join(one.path.name for one in self._watched)}. Ctrl-C stops.")
                jobs = self._jobs_after(edited := self._next_edit())
                # The device is held only now, so that other runs can use it between saves.
                with self._observer.progress(len(jobs)), exclusive([settings.device], self._observer.warn):
                    Run(pool, self._observer, save).run(jobs)
                yield edited, [store.rows[key_of(identity(job, settings))] for job in self._plan.jobs]

    def _next_edit(self) -> list[Backend]:
        """Once the files have stayed the same for a moment, since an editor may write in steps."""
        known = previous = {backend: backend.source.digest for backend in self._watched}
        while True:
            time.sleep(_POLL_S)
            with contextlib.suppress(InputError, OSError):  # it is being replaced
                sources = {backend: backend.read_source() for backend in self._watched}
                digests = {backend: source.digest for backend, source in sources.items()}
                if digests == previous != known:
                    break
                previous = digests
        edited = [backend for backend in self._watched if digests[backend] != known[backend]]
        for backend in edited:
            backend.source, backend.environment.problem = sources[backend], None
        install = self._comparison.request.environment_options.install
        provide(edited, self._comparison.devices[0], install, self._observer.say)
        return edited

    def _jobs_after(self, edited: list[Backend]) -> list[Job]:
        """Every row holds its difference from the baseline."""
        everyone = self._plan.baseline and self._plan.baseline.backend in edited
        return [job for job in self._plan.jobs if everyone or job.backend in edited]


def _has_own_code(backend: Backend) -> bool:
    """A built-in backend is watched only if it calls the user's own copy of its library."""
    return not (backend.found.origin and is_builtin_backend(backend.path)) or bool(backend.source.own_libraries)
