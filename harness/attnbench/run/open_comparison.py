"""A comparison that stays open, so that new code can be measured again and again at little cost."""

import contextlib
from dataclasses import replace
from pathlib import Path

from attnbench.judge.server import ReferenceServer
from attnbench.paths import log_folder_of
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Job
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
from attnbench.runtime.worker.server import BackendServer


class OpenComparison:
    """It keeps the reference's answers, the imported frameworks and the file's rows. It uses one device."""

    def __init__(self, comparison: Comparison, path: Path, observer: Observer) -> None:
        """The file holds the comparison's rows already."""
        self._observer = observer
        self._settings = replace(comparison.settings(log_folder_of(path).absolute())[0], watching=True)
        with contextlib.ExitStack() as stack:
            stack.enter_context(claim(path))
            self.pool = stack.enter_context(contextlib.closing(Pool(self._settings)))
            self._store = Store(path, read_rows(path) if comparison.plan.jobs else [])
            with exclusive([self._settings.device], observer.warn), contextlib.suppress(Failure):
                for case in comparison.plan.cases:
                    self.pool.open_case(case)
                self.pool.reference.ask(ReferenceServer.close)
            self.close = stack.pop_all().close

    def import_frameworks(self, backends: list[Backend]) -> None:
        """Has their frameworks imported now, so that the next worker that needs one starts at once."""
        for framework, backend in {one.source.framework: one for one in backends}.items():
            with contextlib.suppress(Failure):
                self.pool.spawn(backend, BackendServer, framework)
            self.pool.forget(backend)

    def measure(self, jobs: list[Job]) -> list[Row]:
        """Returns their rows. The device is held only now, so others can use it in between."""

        def save(job: Job, row: Row) -> None:
            self._store.add(row)
            self._observer.row(row)

        with self._observer.progress(len(jobs)), exclusive([self._settings.device], self._observer.warn):
            Run(self.pool, self._observer, save).run(jobs)
        return self.latest_rows(jobs)

    def latest_rows(self, jobs: list[Job]) -> list[Row]:
        return [self._store.rows[key_of(identity(job, self._settings))] for job in jobs]
