"""Finishing a file. Rows of one backend must stay comparable, so a changed GPU, library or plugin is refused."""

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.plan.against import Predecessor
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Job
from attnbench.plan.shares import divide, gpu_id_of, split_cases
from attnbench.problem.case import Case
from attnbench.results.cells import to_cell
from attnbench.results.columns import Row, as_row, cell, key_of, plain_text, stored_name
from attnbench.results.constants import CONSTANTS
from attnbench.results.store import Store
from attnbench.run.findings import Findings
from attnbench.run.loaded_code import edited_files
from attnbench.run.rows import identity, make_row, version_list
from attnbench.run.settings import Settings
from attnbench.runtime.devices.base import Device
from attnbench.runtime.messages import PluginInfo
from attnbench.runtime.status import PASSED, Status


def missing_jobs(jobs: list[Job], store: Store, settings: Settings) -> list[Job]:
    a_job_of_each = {job.contender: job for job in jobs}.values()
    _require_constants(store, [make_row(job, settings, None, Findings(), None) for job in a_job_of_each])
    _require_unedited({job.backend.name for job in jobs}, store, settings)
    if shard := settings.shard:
        _require(store, _kept(store), {"shard": shard.number, "shards": shard.count}, "it is another shard")
    rows = {job: _row_of(job, store, settings) for job in jobs}
    return [job for job, row in rows.items() if _is_lacking(row) or _needs_comparing(job, row, store, settings)]


def in_pairs(missing: list[Job], jobs: list[Job], predecessors: list[Predecessor]) -> list[Job]:
    """Adds the other side of each job of `--against`, because the two must be sampled in turns."""
    current = {one.earlier: one.current for one in predecessors}

    def pair_of(job: Job) -> tuple[str, Backend, str]:
        return job.case.id, current.get(job.backend, job.backend), job.contender.variant.key

    unfinished = set(map(pair_of, missing))
    return [job for job in jobs if pair_of(job) in unfinished]


def spread(jobs: list[Job], store: Store, devices: list[Device]) -> list[list[Job]]:
    """Each device's jobs. A case that was begun goes back to its GPU, or failing that to one of the same model."""
    kept = _kept(store)
    for name, rows in grouped(kept, lambda row: row["device"]).items():
        like = next((device for device in devices if device.name == name), devices[0])
        _require(store, rows, {"device": like.name, "driver": like.driver})
    begun, by_case = grouped(kept, lambda row: row["case_id"]), grouped(jobs, lambda job: job.case)
    owner: dict[Case, Device] = {}
    for choices, cases in grouped(by_case, lambda case: _devices_for(begun.get(case.id, []), devices)).items():
        for device, share in zip(choices, divide(cases, len(choices)), strict=True):
            owner |= dict.fromkeys(share, device)
    return [[job for job in jobs if owner[job.case] is device] for device in devices]


def misplaced_jobs(jobs: list[Job], store: Store, settings: list[Settings]) -> list[list[Job]]:
    """Each device's jobs to measure again, because the rest of their case has since been measured on it."""
    devices = [own.device for own in settings]
    split = {key_of(row): rows for rows in split_cases(store.rows.values()) for row in rows}
    shares: list[list[Job]] = [[] for _ in devices]
    for job in jobs if split else ():
        if (key := key_of(identity(job, settings[0]))) in split:
            device = _devices_for(split[key], devices)[0]
            if not _is_from(store.rows[key], device):
                shares[devices.index(device)].append(job)
    return shares


def require_same_libraries(store: Store, loaded: dict[Backend, PluginInfo]) -> None:
    now = [Row(backend=stored_name(backend.name), versions=version_list(found)) for backend, found in loaded.items()]
    _require_constants(store, now)


def _require_unedited(backends: set[str], store: Store, settings: Settings) -> None:
    measured = {row["backend"] for row in _kept(store)}
    for backend, file in edited_files(settings.log_folder).items() if measured else ():
        if backend in backends and stored_name(backend) in measured:
            raise InputError(
                f"cannot resume {store.path}: {backend} loads {file}, which was edited. "
                "Undo that, or start a new file with --out."
            )


def _require_constants(store: Store, now: list[Row]) -> None:
    """`now` holds what is known so far of the rows to come."""
    for constant in CONSTANTS:
        planned = {constant.group_of(row): cell(row, constant.column) for row in now if constant.is_known_in(row)}
        for row in filter(constant.is_known_in, _kept(store)):
            if (group := constant.group_of(row)) in planned:
                _require(store, [row], as_row({constant.column: planned[group]}), constant.change_in(row))


def _devices_for(rows: list[Row], devices: list[Device]) -> tuple[Device, ...]:
    """The devices that may go on with the case that has these rows."""
    rows = list(filter(gpu_id_of, rows)) or rows
    same = [device for device in devices if any(_is_from(row, device) for row in rows)]
    alike = [device for device in devices if any(row["device"] == device.name for row in rows)]
    return tuple(same or alike or devices)


def _is_from(row: Row, device: Device) -> bool:
    return row["device_uuid"] == device.uuid if row["device_uuid"] else row["device_id"] == str(device)


def _row_of(job: Job, store: Store, settings: Settings) -> Row:
    return store.rows.get(key_of(identity(job, settings)), {})


def _is_lacking(row: Row) -> bool:
    return row.get("status", Status.UNAVAILABLE) == Status.UNAVAILABLE


def _needs_comparing(job: Job, row: Row, store: Store, settings: Settings) -> bool:
    """Whether the row's differences are from another baseline or from none, and this one may now be had."""
    if not settings.baseline or row["status"] not in PASSED or row["baseline"] == plain_text(str(settings.baseline)):
        return False
    baseline = _row_of(Job(job.case, settings.baseline), store, settings)
    return _is_lacking(baseline) or baseline["status"] in PASSED


def _kept(store: Store) -> list[Row]:
    return [row for row in store.rows.values() if not _is_lacking(row)]


def _require(store: Store, rows: list[Row], now: Row, what: str = "it is from another set-up") -> None:
    for row in rows:
        for column, value in now.items():
            if to_cell(column, cell(row, column)) != to_cell(column, value):
                raise InputError(
                    f"cannot resume {store.path}: {what} ({column} was {cell(row, column)}, and is now {value}). "
                    "Go back to that, or start a new file with --out."
                )
