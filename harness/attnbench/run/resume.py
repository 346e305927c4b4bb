"""Finishing a file. Rows of one backend must stay comparable, so a changed card, library or plugin is refused."""

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Job
from attnbench.plan.shares import card_of, divide, split_cases
from attnbench.problem.case import Case
from attnbench.results.cells import to_cell
from attnbench.results.columns import Row, cell, key_of, plain_text
from attnbench.results.store import Store
from attnbench.run.rows import identity, version_list
from attnbench.run.settings import Settings
from attnbench.runtime.devices.base import Device
from attnbench.runtime.messages import PluginInfo
from attnbench.runtime.status import PASSED, Status


def missing_jobs(jobs: list[Job], store: Store, settings: Settings) -> list[Job]:
    kept = _kept(store)
    _require(store, kept, {"seed": settings.seed, "tolerance": settings.tolerance})
    if shard := settings.shard:
        _require(store, kept, {"shard": shard.number, "shards": shard.count}, "it is another shard")
    for backend in dict.fromkeys(job.backend for job in jobs):
        environment = Row(environment=backend.environment.as_json)
        _require(store, _of(backend, kept), environment, f"{backend.name} was given another environment")
        edited = f"the plugin {backend.name} was edited, or code that it imports was"
        _require(store, _of(backend, kept), {"plugin_digest": backend.source.digest}, edited)
    missing = []
    for job in jobs:
        row = _row_of(job, store, settings)
        if _is_lacking(row) or _needs_comparing(job, row, store, settings):
            missing.append(job)
        else:
            _require(store, [row], {"options": job.contender.variant.options_text}, f"{job.contender} has changed")
    return missing


def spread(jobs: list[Job], store: Store, devices: list[Device]) -> list[list[Job]]:
    """Each device's jobs. A case that was begun goes back to its card, or failing that to one of the same model."""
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
    kept = _kept(store)
    for backend, found in loaded.items():
        rows = [row for row in _of(backend, kept) if row["versions"]]
        _require(store, rows, {"versions": version_list(found)}, f"a library of {backend.name} has changed")


def _devices_for(rows: list[Row], devices: list[Device]) -> tuple[Device, ...]:
    """The devices that may go on with the case that has these rows."""
    rows = list(filter(card_of, rows)) or rows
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


def _of(backend: Backend, rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["backend"] == backend.name]


def _require(store: Store, rows: list[Row], now: Row, what: str = "it is from another set-up") -> None:
    for row in rows:
        for column, value in now.items():
            if to_cell(column, cell(row, column)) != to_cell(column, value):
                raise InputError(
                    f"cannot resume {store.path}: {what} ({column} was {cell(row, column)}, and is now {value}). "
                    "Go back to that, or start a new file with --out."
                )
