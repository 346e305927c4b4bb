"""`attnbench model`: a whole model's steps under each setting of its attention, each setting in a worker of its own."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from attnbench.errors import InputError, located
from attnbench.paths import log_folder_of, short_path
from attnbench.plan.backends import Backend, select_backends
from attnbench.plan.discovery import PluginFile
from attnbench.plan.plan import default_backends
from attnbench.plan.provisioning import assign, provide
from attnbench.plan.request import Request
from attnbench.problem.conditions import Conditions
from attnbench.results.model_rows import ModelRow, save_model_rows
from attnbench.results.store import claim
from attnbench.run.device_lock import exclusive
from attnbench.run.findings import now
from attnbench.run.observer import Observer
from attnbench.run.pool import Pool
from attnbench.run.process import Failure, Process
from attnbench.run.settings import Settings
from attnbench.runtime.devices.base import Device
from attnbench.runtime.messages import ModelInfo, ModelSpec, StepTimes
from attnbench.runtime.status import Status
from attnbench.whole_model.hub_kernels import is_hub_kernel
from attnbench.whole_model.server import PLUGIN, ModelServer

_EVERYWHERE = ("sdpa", "eager", "flex_attention")
IMPLEMENTATIONS = (*_EVERYWHERE, "flash_attention_2", "flash_attention_3", "flash_attention_4")  # transformers' own


def require_transformers() -> None:
    for module in ("torch", "transformers"):
        if not importlib.util.find_spec(module):
            raise InputError(f"this needs {module}, which is optional. Run: pip install torch transformers")


class ModelRun:
    def __init__(
        self,
        name: str,
        spec: ModelSpec,
        workloads: list[str],
        implementations: list[str],
        request: Request,
        device: Device,
    ) -> None:
        """Where neither kind of setting is chosen, all run. Beside chosen backends, the first implementation does."""
        self._name, self._spec, self._workloads, self._request, self._device = name, spec, workloads, request, device
        backends = select_backends(request.backends)
        if not (backends or implementations):
            backends = default_backends(device, [])
            implementations = list(_EVERYWHERE if device.kind == "cpu" else IMPLEMENTATIONS)
        # One that does not say is loaded, and then refused.
        self._backends = [backend for backend in backends if backend.source.framework in ("torch", None)]
        if request.backends and not self._backends:
            raise InputError(f"{backends[0].name} is not a torch backend, and the model is PyTorch's. Choose another.")
        assign(self._backends, request.environment_options)
        self._own = [Backend(PluginFile(name, Path(os.devnull))) for name in implementations or IMPLEMENTATIONS[:1]]
        self.rows: list[ModelRow] = []

    def measure(self, path: Path, observer: Observer) -> None:
        """Each row is in the file as soon as it is known."""
        request, device, settings = self._request, self._device, [*self._own, *self._backends]
        device.vet(observer.warn)
        provide(self._backends, device, request.environment_options.install, observer.say, ["transformers"])
        usual = Settings(
            device=device,
            log_folder=log_folder_of(path).absolute(),
            timeout_s=request.timeout_s,
            seed=request.seed,
            conditions=Conditions("sustained", "warm"),
        )
        with claim(path), exclusive([device], observer.warn), contextlib.closing(Pool(usual)) as self._pool:
            observer.say(f"{self._name}: building it on {device.name}")
            with located(self._name):
                self._survey()
            if self._info.layers < self._info.all_layers:
                observer.say(f"It has {self._info.layers} of its {self._info.all_layers} layers here; see --layers.")
            if self._info.has_linear_layers:
                observer.warn(
                    "no setting changes its linear attention layers, and attention's share leaves them out. "
                    "`attnbench compare --model` compares their kernels."
                )
            for number, setting in enumerate(settings, 1):
                observer.say(f"{number}/{len(settings)} {setting.name}")
                for row in self._rows_of(setting):
                    self.rows.append(row)
                    save_model_rows(path, self.rows)
                self._pool.stop_workers()

    def _survey(self) -> None:
        """How many layers fit, and whether the model can be measured at all."""
        try:
            worker, self._info = self._start(Backend(PluginFile("_model", Path(os.devnull))))
            worker.call(self._pool.harness_timeout_s, ModelServer.survey, self._workloads[0])
        except Failure as failure:
            remedy = ". Give fewer --layers, or a shorter --seq." if failure.status == Status.OOM else ""
            raise InputError(failure.reason + remedy) from None
        self._spec = replace(self._spec, layers=self._info.layers)
        self._pool.stop_workers()

    def _start(self, setting: Backend) -> tuple[Process[ModelServer], ModelInfo]:
        worker, timeout_s = self._pool.spawn(setting, ModelServer, "torch"), self._pool.harness_timeout_s
        worker.call(timeout_s, ModelServer.start, self._device.kind, "torch")
        versions = {}
        if setting in self._backends:
            libraries, distributions = setting.source.libraries, setting.environment.distributions
            found = worker.call(
                timeout_s, ModelServer.load, str(setting.path), setting.found.package, libraries, distributions
            )
            if found.framework != "torch":
                raise Failure(Status.UNSUPPORTED, "library limit: the model is PyTorch's, and this backend is not")
            versions = found.versions
        spec = replace(self._spec, allows_hub_kernels=setting in self._own and is_hub_kernel(setting.name))
        info = worker.call(timeout_s, ModelServer.build, spec, self._device.memory_bytes)
        return worker, replace(info, versions=info.versions | versions)

    def _rows_of(self, setting: Backend) -> Iterator[ModelRow]:
        worker, info = None, self._info
        for workload in self._workloads:
            started_at = now()
            try:
                if not (worker and worker.alive):
                    worker = None
                    worker, info = self._start(setting)
                implementation = PLUGIN if setting in self._backends else setting.name
                times = worker.call(self._request.timeout_s, ModelServer.measure, workload, implementation)
            except Failure as failure:
                failure = self._pool.explained(failure, setting if setting in self._backends else None, worker)
                row = self._row(setting, workload, info, started_at)
                yield (row := replace(row, status=failure.status, reason=failure.reason))
                if not worker:  # it could not start, and would fail again
                    others = self._workloads[self._workloads.index(workload) + 1 :]
                    yield from (replace(row, workload=other) for other in others)
                    return
            else:
                yield self._timed(self._row(setting, workload, info, started_at), times)

    def _row(self, setting: Backend, workload: str, info: ModelInfo, started_at: str) -> ModelRow:
        spec, is_backend = self._spec, setting in self._backends
        return ModelRow(
            model=self._name,
            workload=workload,
            setting=setting.name,
            kind="backend" if is_backend else "transformers",
            batch=spec.batch,
            seq=spec.seq,
            dtype=spec.dtype,
            layers=info.layers,
            all_layers=info.all_layers,
            weights="trained" if spec.weights else "random",
            plugin=short_path(setting.path) if is_backend and not setting.found.origin else None,
            plugin_digest=setting.source.digest if is_backend else None,
            device=self._device.name,
            driver=self._device.driver,
            versions=" ".join(f"{name}={version}" for name, version in sorted(info.versions.items())),
            seed=spec.seed,
            started_at=started_at,
        )

    def _timed(self, row: ModelRow, times: StepTimes) -> ModelRow:
        return replace(
            row,
            step_ms=times.step_ms,
            step_low_ms=times.low_ms,
            step_high_ms=times.high_ms,
            samples=times.samples,
            tokens_per_s=row.batch * (1 if row.workload == "decode" else row.seq) / times.step_ms * 1e3,
            attention_share=max(0.0, 1 - times.idle_ms / times.step_ms),
            peak_mem_mib=times.peak_bytes and times.peak_bytes / 2**20,
            mean_error=times.mean_error,
        )
