"""`attnbench.Bench`, for a program that writes kernels. Workers import this, so its methods import what they need."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench.analysis.candidate_verdict import CandidateVerdict
from attnbench.errors import InputError, unknown
from attnbench.plan.options import OPTIONS
from attnbench.runtime.status import PASSED
from attnbench.ui.api import _as_value_error
from attnbench.ui.api.arguments import Backend, Backends, with_run_options

if TYPE_CHECKING:
    from attnbench.plan.plan import Contender
    from attnbench.run.open_comparison import OpenComparison

_OF_A_CANDIDATE = ("options", "python", "import_path", "require")


class Bench:
    """Checks and times one candidate kernel after another, on the same cases and against the same rivals.

    The rivals are measured once, now, and the float64 reference is kept. Use it in a `with` block, or call `close`.
    """

    @with_run_options(OPTIONS)
    def __init__(
        self,
        rivals: Backends = (),
        *,
        scenario: str | os.PathLike[str] | None = None,
        out: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        **given: Any,
    ) -> None:
        """Takes the keywords of `compare`. All rows are saved at `path`. Bad input raises ValueError."""
        from attnbench.paths import new_run_path
        from attnbench.results.destination import check_output
        from attnbench.run.comparison import Comparison
        from attnbench.run.open_comparison import OpenComparison
        from attnbench.ui.api.conversion import request_from
        from attnbench.ui.terminal.progress import Display, OnlyWarnings

        with _as_value_error():
            request = request_from(rivals, given, OPTIONS, scenario=None if scenario is None else os.fspath(scenario))
            self._comparison = comparison = Comparison(request, Display())
            if len(comparison.devices) > 1:
                raise InputError("a Bench measures on one device. Name one, such as device='cuda:0'.")
            if not (request.backends or comparison.scenario.backends):
                comparison.plan = replace(comparison.plan, contenders=[], baseline=None)
            chosen = Path(out).expanduser() if out else None
            if chosen and chosen.exists() and not overwrite:
                raise InputError(f"{chosen} exists. Choose another `out`, or pass overwrite=True to replace it.")
            check_output(chosen, False, overwrite)
            self.path = (chosen or new_run_path(comparison.scenario.name)).absolute()
            self._rival_rows, self._observer, self._count = comparison.measure(self.path, False), OnlyWarnings(), 0
            comparison.plan = replace(comparison.plan, baseline=None)  # or it would run again for each candidate
            self._open: OpenComparison | None = OpenComparison(comparison, self.path, self._observer)
            self._open.import_frameworks(comparison.plan.backends)

    @with_run_options(_OF_A_CANDIDATE)
    def evaluate(self, candidate: Backend, **given: Any) -> CandidateVerdict:
        """Checks and times a plugin file or a function in a new process. It stops at the first case that fails.

        Whatever the candidate's code does, such as crash or hang, is a verdict. Bad input raises ValueError.
        """
        from attnbench.analysis.candidates import verdict_of
        from attnbench.plan.plan import Job

        with _as_value_error():
            if not self._open:
                raise InputError("this Bench is closed. Open a new one.")
            contender = self._contender(candidate, given)
        rows = []
        try:
            for case in self._comparison.plan.cases:
                rows += self._open.measure([Job(case, contender)])
                if rows[-1]["status"] not in PASSED:
                    break
            self._open.pool.forget(contender.backend)
        except BaseException:  # an interrupt has stopped its processes
            self.close()
            raise
        return verdict_of(rows, self._rival_rows)

    def close(self) -> None:
        """Stops its processes, and frees the device's memory."""
        if opened := self._open:
            self._open = None
            opened.close()

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _contender(self, candidate: Backend, given: dict[str, Any]) -> Contender:
        from attnbench.plan.backends import select_backends
        from attnbench.plan.commits import record_commits
        from attnbench.plan.plan import Contender
        from attnbench.plan.provisioning import assign, provide
        from attnbench.plan.tuning import given_variants
        from attnbench.plan.variants import Variant
        from attnbench.ui.api.conversion import request_from

        for name in given.keys() - set(_OF_A_CANDIDATE):
            raise unknown("argument", name, _OF_A_CANDIDATE)
        request, comparison = request_from([candidate], given, _OF_A_CANDIDATE), self._comparison
        backend, *others = select_backends(request.backends)
        variants = given_variants([backend], dict(request.options or {}), comparison.scenario.presets).get(backend)
        if others or len(variants or ()) > 1:
            raise InputError("a candidate is one backend, with one value for each option. Evaluate each by itself.")
        assign([backend], request.environment_options)
        self._count += 1
        backend.label = str(self._count)  # so that each candidate keeps its own rows
        backend.source.digest  # noqa: B018 (taken now, of the code that is about to run)
        record_commits([backend])
        provide([backend], comparison.devices[0], comparison.request.environment_options.install, self._observer.say)
        return Contender(backend, variants[0] if variants else Variant())
