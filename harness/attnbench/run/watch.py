"""`compare --watch`: measuring a plugin again whenever its code is saved."""

import contextlib
import time
from collections.abc import Generator
from pathlib import Path

from attnbench.errors import InputError
from attnbench.paths import is_builtin_backend
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Job
from attnbench.plan.provisioning import provide
from attnbench.results.columns import Row
from attnbench.run.comparison import Comparison
from attnbench.run.observer import Observer
from attnbench.run.open_comparison import OpenComparison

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
        """Yields the edited backends and the plan's rows after each save, for ever.

        The comparison must have finished.
        """
        with contextlib.closing(OpenComparison(self._comparison, path, self._observer)) as comparison:
            edited = self._watched
            while True:
                for backend in edited:
                    comparison.pool.await_edit(backend)
                self._observer.say(f"Watching {', '.join(one.path.name for one in self._watched)}. Ctrl-C stops.")
                comparison.measure(self._jobs_after(edited := self._next_edit()))
                yield edited, comparison.latest_rows(self._plan.jobs)

    def _next_edit(self) -> list[Backend]:
        """Returns the edited backends once their files stop changing, since an editor may write in steps."""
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
