"""A comparison that is planned on a login node, and measured by Slurm jobs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.paths import log_folder_of
from attnbench.plan.provisioning import provide
from attnbench.plan.request import Request
from attnbench.plan.shares import Shard, divide, split_cases
from attnbench.problem.case import Case
from attnbench.results.columns import Row, key_of
from attnbench.results.reader import read_rows
from attnbench.results.shard_columns import with_shard_columns
from attnbench.results.store import Store, claim
from attnbench.results.wording import count_of
from attnbench.run.cluster import Unfinished
from attnbench.run.cluster.job import Resolved, run_shard
from attnbench.run.cluster.monitor import JobMonitor
from attnbench.run.cluster.parameters import job_parameters, overruled_variables
from attnbench.run.cluster.shard_files import ShardFile, gather, shard_paths
from attnbench.run.cluster.slurm import NoAnswer, Slurm, require_slurm
from attnbench.run.comparison import Comparison
from attnbench.run.observer import Observer
from attnbench.run.resume import missing_jobs
from attnbench.run.rows import identity
from attnbench.run.settings import Settings
from attnbench.runtime.devices import stand_ins

_USUAL_SHARDS = 4


class SlurmComparison(Comparison):
    def __init__(
        self, request: Request, observer: Observer, shards: int | None, sbatch: Sequence[str], overwrite: bool
    ) -> None:
        if request.shard:
            raise InputError("--slurm runs every shard, and --shard one. For the number of jobs, write --shards N.")
        super().__init__(request, observer, stand_ins(request.device, request.gpu))
        self._count = shards or min(_USUAL_SHARDS, len(self.plan.cases))
        Shard(1, self._count).of(self.plan.cases)  # refuses too many
        self._parameters = job_parameters(sbatch, self.devices)
        self._overruled = overruled_variables(sbatch)
        self._overwrite = overwrite

    def _place(self) -> str:
        return f"{super()._place()}, in {count_of(self._count, 'Slurm job')}"

    def measure(self, path: Path, resume: bool) -> list[Row]:
        require_slurm()
        folder = log_folder_of(path)
        if self._overruled:
            self._observer.say(
                f"Ignoring {', '.join(self._overruled)}: --sbatch and attnbench's own options come first."
            )
        slurm, settings = Slurm(folder / "slurm", self._parameters, self._overruled), self.settings(folder)[0]
        with claim(path):
            _require_idle(slurm, path)
            store = self._open(path, folder, resume)
            missing = missing_jobs(self.plan.jobs, store, settings)
            self._observer.say(self.headline + (f"; {len(missing):,} left to run" if store.rows else ""))
            self._build_environments()
            shares = {Shard(n, self._count): cases for n, cases in enumerate(divide(self.plan.cases, self._count), 1)}
            self._renew_shard_columns(store, shares, settings)
            files = _deal(store, shares, folder, {job.case.id for job in missing})
            try:
                with self._observer.progress(len(missing)):
                    monitor = JobMonitor(slurm, lambda files: self._submit(slurm, files), self._observer)
                    if files:
                        monitor.run(files)
            finally:
                gather(folder, store)
                self.saved = len(store.rows)
        _require_success(monitor)
        keys = [key_of(identity(job, settings)) for job in self.plan.jobs]
        if lacking := sum(key not in store.rows for key in keys):
            raise Unfinished(f"the jobs left out {count_of(lacking, 'row')}: have the backends changed meanwhile?")
        return [store.rows[key] for key in keys]

    def _open(self, path: Path, folder: Path, resume: bool) -> Store:
        """Shards' files are left only where the command itself was killed, or could not merge them."""
        store = Store(path, read_rows(path) if resume and path.exists() else [])
        if resume:
            gather(folder, store)
        for left in shard_paths(folder):
            if not self._overwrite:
                raise InputError(f"{left} is left from a run. Add --resume to finish it, or --overwrite to drop it.")
            left.unlink()
        self.saved = len(store.rows)
        return store

    def _build_environments(self) -> None:
        """Builds the environments once, on the login node, as nodes may have no network.

        The jobs find them in the cache.
        """
        if self.request.environment_options.install:
            provide(self.plan.backends, self.devices[0], True, self._observer.say)
            for backend in self.plan.backends:
                if problem := backend.environment.problem:
                    self._observer.warn(f"{backend.name}: {problem[1]}")

    def _renew_shard_columns(self, store: Store, shares: dict[Shard, list[Case]], settings: Settings) -> None:
        """Rewrites the shard columns of all rows, so that the whole file describes one division of the cases."""
        by_case: dict[str, Row] = {}
        for shard, cases in shares.items():
            by_case |= dict.fromkeys((case.id for case in cases), self._shard_columns(shard, cases, store, settings))
        store.revise(with_shard_columns(store.rows.values(), by_case))

    def _submit(self, slurm: Slurm, files: list[ShardFile]) -> list[str]:
        environment_options = replace(self.request.environment_options, install=False)
        request = replace(
            self.request, source=Resolved.of(self.scenario, self.workload), environment_options=environment_options
        )
        kind = self.devices[0].kind
        calls = [(replace(request, shard=file.shard), self._observer, kind, file.path) for file in files]
        return slurm.submit(run_shard, calls)


def _deal(store: Store, shares: dict[Shard, list[Case]], folder: Path, unfinished: set[str]) -> list[ShardFile]:
    """A file for each shard that has work, with the rows that it has already."""
    unfinished = unfinished | {rows[0]["case_id"] for rows in split_cases(store.rows.values())}
    by_case, files = grouped(store.rows.values(), lambda row: row["case_id"]), []
    for shard, cases in shares.items():
        if any(case.id in unfinished for case in cases):
            files.append(ShardFile(folder, shard, [row for case in cases for row in by_case.get(case.id, [])]))
            files[-1].write()
    return files


def _require_idle(slurm: Slurm, path: Path) -> None:
    try:
        if jobs := slurm.queued():
            raise InputError(f"jobs of an earlier run still work on {path}. Wait, or run: scancel {' '.join(jobs)}")
    except NoAnswer as error:
        raise InputError(f"--slurm: {error}. Check that the cluster is up, with sinfo.") from None


def _require_success(monitor: JobMonitor) -> None:
    failures = monitor.refusals | monitor.losses
    by_reason = grouped(failures, lambda shard: failures[shard])
    text = " ".join(f"shard {', '.join(shards)}: {reason}" for reason, shards in by_reason.items())
    if monitor.losses or (failures and monitor.new_rows):
        raise Unfinished(text)
    if failures:
        raise InputError(text)
