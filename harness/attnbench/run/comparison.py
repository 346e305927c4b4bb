"""One comparison, from a request to its rows, on one device or several."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from attnbench.paths import log_folder_of
from attnbench.plan.against import predecessors
from attnbench.plan.backends import Backend
from attnbench.plan.commits import record_commits
from attnbench.plan.plan import Job, make_plan
from attnbench.plan.provisioning import assign, provide
from attnbench.plan.request import Request
from attnbench.plan.shares import Shard, split_cases
from attnbench.problem.case import Case
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row, key_of
from attnbench.results.reader import read_rows
from attnbench.results.shard_columns import UNSHARDED, shard_columns_of, with_shard_columns
from attnbench.results.standing import is_result
from attnbench.results.store import Store, claim
from attnbench.results.wording import count_of
from attnbench.run.device_lock import exclusive
from attnbench.run.loaded_code import forget_loaded
from attnbench.run.observer import Observer
from attnbench.run.pool import Pool
from attnbench.run.resume import in_pairs, misplaced_jobs, missing_jobs, require_same_libraries, spread
from attnbench.run.rounds import Run
from attnbench.run.rows import identity
from attnbench.run.settings import Settings
from attnbench.run.threads import on_threads
from attnbench.runtime.devices import find_devices
from attnbench.runtime.devices.base import Device
from attnbench.runtime.status import Status

# A scheduler signals all of a job's processes, in any order. A worker that is first must not be recorded as crashed.
_SIGNAL_GAP_S = 0.25


class Comparison:
    def __init__(self, request: Request, observer: Observer, devices: list[Device] | None = None) -> None:
        """Validates the whole request, before anything runs."""
        self.request, self._observer = request, observer
        self.devices = devices or find_devices(request.device, request.gpu)
        self.scenario, self.workload = request.source.resolve(
            self.devices[0].kind, self.devices[0].default_dtype, request.seed
        )
        self.plan = make_plan(self.scenario, self.workload, request, self.devices[0])
        self._conditions = Conditions.parse(request.load, request.cache, request.launch, self.devices[0].default_cache)
        assign(self.plan.backends, request.environment_options)
        for backend in self.plan.backends:
            backend.source.digest  # noqa: B018 (taken now, of the code that is about to run)
        self.predecessors = []
        if request.against is not None:
            self.predecessors = predecessors(self.plan.backends, request.against, observer.say)
            self.plan = self.plan.with_copies({one.current: one.earlier for one in self.predecessors if one.earlier})
        record_commits(self.plan.backends)
        self.saved = 0
        for remark in self.workload.remarks:
            observer.say(remark)

    @property
    def headline(self) -> str:
        cases, contenders = len(self.plan.cases), len(self.plan.contenders)
        rows = len(self.plan.jobs)
        times, equals = (" × ", " = ") if rows == cases * contenders else (" and ", " make ")
        sizes = f"{count_of(cases, 'case')}{times}{count_of(contenders, 'backend')}{equals}{count_of(rows, 'row')}"
        shard = f", shard {self.request.shard}" if self.request.shard else ""
        return f"{self.scenario.name}{shard}: {sizes} on {self._place()}"

    def _place(self) -> str:
        names = Counter(" ".join(filter(None, [device.name, device.form_factor])) for device in self.devices)
        return " and ".join(name if count == 1 else f"{count} × {name}" for name, count in names.items())

    def measure(self, path: Path, resume: bool) -> list[Row]:
        """The plan's rows. Each is in the file as soon as it is known."""
        for device in self.devices:
            device.vet(self._observer.warn)
        settings = self.settings(log_folder_of(path).absolute())
        with claim(path):
            store = Store(path, read_rows(path) if resume and path.exists() else [])
            self.saved = len(store.rows)
            if shard := self.request.shard:
                columns = self._shard_columns(shard, self.plan.cases, store, settings[0])
                settings = [replace(own, shard_columns=columns) for own in settings]
            missing = in_pairs(missing_jobs(self.plan.jobs, store, settings[0]), self.plan.jobs, self.predecessors)
            shares = spread(missing, store, self.devices)
            self._observer.say(self.headline + (f"; {sum(map(len, shares)):,} left to run" if store.rows else ""))
            provide(self.plan.backends, self.devices[0], self.request.environment_options.install, self._observer.say)
            self._run(store, settings, shares)
            store.revise([_reweighted(row, settings[0]) for row in store.rows.values()])
            if not shard and any(shares):  # merged shards that have gained rows are an ordinary run from now on
                store.revise([row | UNSHARDED for row in store.rows.values()])
        return [store.rows[key_of(identity(job, settings[0]))] for job in self.plan.jobs]

    def settings(self, logs: Path) -> list[Settings]:
        first = Settings(
            device=self.devices[0],
            log_folder=logs,
            timeout_s=self.request.timeout_s,
            seed=self.request.seed,
            tolerance=self.request.tolerance,
            scenario=self.scenario.name,
            conditions=self._conditions,
            baseline=self.plan.baseline,
            shard=self.request.shard,
            weights={entry.case.id: entry.columns for entry in self.workload.entries},
        )
        if len(self.devices) == 1:
            return [first]
        return [replace(first, device=device, log_prefix=f"{device.kind}{device.index}-") for device in self.devices]

    def _shard_columns(self, shard: Shard, cases: list[Case], store: Store, settings: Settings) -> Row:
        keys = {key_of(identity(job, settings)) for job in self.plan.jobs_of(cases)}
        return shard_columns_of(shard.number, shard.count, self.plan.digest, keys, store.rows.values())

    def _run(self, store: Store, settings: list[Settings], shares: list[list[Job]]) -> None:
        saving, stopped = threading.Lock(), threading.Event()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._observer.progress(sum(map(len, shares))))
            stack.enter_context(exclusive(self.devices, self._observer.warn))
            pools = [stack.enter_context(contextlib.closing(Pool(own))) for own in settings]

            def save(job: Job, row: Row) -> None:
                if row["status"] == Status.CRASHED:
                    stopped.wait(_SIGNAL_GAP_S)
                with saving:
                    if stopped.is_set():  # the row would only record that we killed its worker
                        raise KeyboardInterrupt
                    store.add(row)
                    self.saved = len(store.rows)
                    self._observer.row(row)

            def stop() -> None:
                with saving:
                    stopped.set()
                for pool in pools:
                    pool.kill_all()

            runs = [Run(pool, self._observer, save) for pool in pools]

            def start_workers(shares: list[list[Job]]) -> None:
                _on_each_device(runs, shares, lambda run, jobs: run.start_workers(_backends(jobs)), stop)
                for pool in pools:
                    require_same_libraries(store, pool.loaded)

            if store.rows:
                start_workers(shares)
            else:
                store.write()
                forget_loaded(settings[0].log_folder)
            if columns := settings[0].shard_columns:  # only now, so that a refused resume changes nothing
                store.revise(with_shard_columns(store.rows.values(), {case.id: columns for case in self.plan.cases}))
            due = (key_of(identity(job, settings[0])) for jobs in shares for job in jobs)
            with store.replacing(key for key in due if key in store.rows and not is_result(store.rows[key])):
                _on_each_device(runs, shares, Run.run, stop)
            # Only now is it known which cases have gained a measurement from another GPU than their first.
            if any(again := misplaced_jobs(self.plan.jobs, store, settings)):
                self._observer.warn("some cases were started on another GPU; measuring their earlier rows again")
                start_workers(again)
                able = [[job for job in jobs if job.backend in pools[n].loaded] for n, jobs in enumerate(again)]
                _on_each_device(runs, able, Run.run, stop)
            if split := split_cases(store.rows.values()):
                self._observer.warn(
                    f"rows from several GPUs in {count_of(len(split), 'case')}; --resume with all backends"
                )


def _reweighted(row: Row, settings: Settings) -> Row:
    """A resumed row takes the workload's present number of calls."""
    weights = settings.weights.get(row["case_id"], Row())
    is_unweighted = row["calls"] is None and weights.get("calls") == 1 and not weights.get("program_backend")
    return row if is_unweighted else row | weights


def _backends(jobs: list[Job]) -> list[Backend]:
    return list(dict.fromkeys(job.backend for job in jobs))


def _on_each_device(
    runs: list[Run], shares: list[list[Job]], work: Callable[[Run, list[Job]], None], stop: Callable[[], None]
) -> None:
    if len(runs) == 1:
        work(runs[0], shares[0])
    else:
        on_threads(lambda pair: work(*pair), zip(runs, shares, strict=True), len(runs), stop)
