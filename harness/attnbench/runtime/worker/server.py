"""The requests that a backend's worker answers, in the order in which they come."""

import functools
import gc
import threading
import time
import traceback
from pathlib import Path

from attnbench.errors import CaseCodeError, Limit, PluginError, Unsupported
from attnbench.operators.registry import build_case
from attnbench.paths import is_builtin_backend
from attnbench.problem.conditions import Conditions
from attnbench.problem.storage import bytes_to_judge
from attnbench.runtime import authoring
from attnbench.runtime.bytecode import cache_bytecode_for
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.frameworks import FRAMEWORKS, Outputs, Program, open_framework
from attnbench.runtime.messages import (
    BufferHandle,
    CallInfo,
    HostTimes,
    JobSpec,
    LockWait,
    Pace,
    PluginInfo,
    TimedCall,
)
from attnbench.runtime.serve import BaseServer, brief
from attnbench.runtime.shared_buffer import SharedBuffer
from attnbench.runtime.status import Status
from attnbench.runtime.worker.bound_kernel import BoundKernel, Malformed
from attnbench.runtime.worker.own_files import LoadedFiles, is_a_slip_in_own_code
from attnbench.runtime.worker.plugin import Plugin, library_versions
from attnbench.runtime.worker.timing import Timing, plan_ms

_LATE_WORK_S = 0.3


class BackendServer(BaseServer):
    runtime: Runtime
    _path: Path | None = None
    _plugin: Plugin | None = None
    _bound: BoundKernel | None = None
    _buffer: SharedBuffer | None = None
    _outputs: Outputs | None = None
    _timing: Timing | None = None

    def start(self, device: str, framework: str | None) -> None:
        """Import the framework ahead of the plugin, so that its time is not held against the plugin's timeout."""
        self._device = device
        self._compiled: dict[str, tuple[Program, dict[str, list[str]]]] = {}
        if framework in FRAMEWORKS:
            cache_bytecode_for(framework)
            authoring.context.framework = open_framework(framework, device)

    def load(self, path: str, package: str, libraries: list[str], distributions: list[str]) -> PluginInfo:
        self._path = Path(path)
        self._plugin, self._loaded = Plugin(self._path, package), LoadedFiles(self._path)
        self._framework = authoring.context.framework = open_framework(self._plugin.framework, self._device)
        self.runtime = open_runtime(self._device)
        self._timer, timer_warning = self.runtime.timer()
        gc.freeze()  # later collections then skip the millions of objects that the imports made
        return PluginInfo(
            framework=self._plugin.framework,
            layout=self._plugin.layout,
            versions=library_versions(libraries, distributions) | self._framework.versions(),
            timer=self._timer.name,
            timer_warning=timer_warning,
        )

    def compile(self, job: JobSpec, lock_path: str) -> None:
        """Compile and tune on stand-in inputs, while other workers do the same."""
        lock = functools.partial(self.runtime.launch_lock, lock_path, lambda waiting: self._send(LockWait(waiting)))
        with lock():  # taken twice, or the GPU would be held idle while the compiler starts
            self._bound = self._prepare(job)
            self._bound.fill_with_noise()
        with lock():
            if plan := self._bound.kernel.plan:
                plan()
            self._build_program(self._bound, job)
            self._bound.call()
            self._bound.require_no_stray_write()
            self.close()
            self.release_memory()  # before the next worker's turn

    def open(self, job: JobSpec, buffer: BufferHandle) -> float | None:
        """Returns the time of the plugin's `plan`. After a capture, planning again could free what the graph reads."""
        self._buffer = SharedBuffer(self.runtime, buffer)
        self._bound = self._prepare(job)
        self._bound.load_inputs(self._buffer.address)
        planning_ms = plan_ms(self._bound)
        self._build_program(self._bound, job)
        if job.launch == "graph":  # capturing has called the kernel
            self._bound.require_no_stray_write()
        return planning_ms

    def run(self) -> CallInfo:
        """One call on the inputs that the reference has written."""
        assert self._bound and self._buffer
        self._outputs = None
        with self._spent_on("transfer"):
            self._bound.load_inputs(self._buffer.address)
        self._outputs = self._bound.call()
        with self._spent_on("transfer"):
            self._bound.hand_over(self._outputs, self._buffer.address)
        self._bound.require_no_stray_write()
        if self.runtime.free_bytes() < bytes_to_judge(self._bound.case):
            self.release_memory()  # the call's scratch space is only pooled by now, and the reference needs room
        return CallInfo(authoring.context.notes, self._bound.peak_bytes)

    def store_outputs_again(self) -> None:
        """The last call's outputs once more: they differ if something was still writing them."""
        assert self._bound and self._buffer and self._outputs
        if threading.active_count() > 1:
            time.sleep(_LATE_WORK_S)
        self._bound.hand_over(self._outputs, self._buffer.address)

    def sample(self, flush: bool, pace: Pace, is_repeatable: bool) -> TimedCall | None:
        """One timed call on the inputs that the reference has written, or None if its warm-up must be judged first."""
        assert self._bound and self._buffer
        self._outputs = None
        self._timing = self._timing or Timing(self._bound, self._buffer.address, self._timer)
        call = self._timing.sample(flush, pace, is_repeatable)
        self._outputs = self._timing.outputs
        return call

    def time_host(self, conditions: Conditions, time_ms: float, walls: list[float]) -> HostTimes:
        assert self._timing
        return self._timing.host_times(conditions, time_ms, walls)

    def newly_loaded(self) -> list[str]:
        return self._loaded.new()

    def close(self) -> None:
        if self._bound:
            self.runtime.suspend()
        self._bound = self._outputs = self._timing = None
        if buffer := self._buffer:
            self._buffer = None
            self.runtime.synchronize()
            buffer.close()
        gc.collect()
        gc.freeze()
        self._make_room()

    def drop_compiled(self) -> None:
        self._compiled.clear()
        self._framework.forget_programs()
        gc.unfreeze()
        self.close()
        self.release_memory()

    def release_memory(self) -> None:
        self._framework.release_memory()
        self.runtime.release_memory()

    def _prepare(self, job: JobSpec) -> BoundKernel:
        """`prepare` runs again before the measurement, since another case's may have changed the plugin's globals."""
        assert self._plugin
        self.runtime.resume()
        case = build_case(job.case)
        authoring.context.notes = {}
        self._framework.configure(case)
        kernel = self._plugin.kernel(case, job.options)
        self._framework.configure(case)  # `prepare` may have imported a compiler
        return BoundKernel(self._framework, self.runtime, case, kernel, self._plugin.layout)

    def _build_program(self, bound: BoundKernel, job: JobSpec) -> None:
        if job.key in self._compiled:
            bound.program, authoring.context.notes = self._compiled[job.key]
        else:
            bound.build_program(job.launch)
            if self._framework.compiles_ahead:
                self._compiled[job.key] = bound.program, authoring.context.notes

    def _explain(self, error: BaseException) -> tuple[Status, str]:
        if isinstance(error, Malformed):
            return Status.WRONG, str(error)
        if isinstance(error, PluginError):
            return Status.ERROR, str(error)
        lines = [] if isinstance(error, Unsupported) else str(error).splitlines()
        for number, line in enumerate(lines):
            for refusal, limit in self._plugin.refusals.items() if self._plugin else ():
                if refusal in line:
                    return Status.UNSUPPORTED, brief(
                        f"{limit}: {' '.join(lines[number:]) if line.endswith(':') else line}"
                    )
        status, reason = super()._explain(error)
        if status != Status.ERROR or isinstance(error, CaseCodeError):
            return status, reason
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == str(self._path)]
        if isinstance(error, NotImplementedError):
            return Status.UNSUPPORTED, f"{Limit.PLUGIN if frames[-1] in own else Limit.LIBRARY}: {reason}"
        in_library_import = any(frame.name == "<module>" and frame not in own for frame in frames)
        while_loading = self._plugin is None and (in_library_import or isinstance(error, ImportError))
        is_absent = while_loading or isinstance(error, ModuleNotFoundError)
        is_own = self._path and not is_builtin_backend(self._path)
        if is_absent and not (is_own and is_a_slip_in_own_code(error)):
            return Status.UNAVAILABLE, reason
        return status, f"{reason} ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else reason
