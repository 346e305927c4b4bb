"""The process that judges all backends of a device. Each request says all that it is about, beyond the open case."""

import math
from typing import Any

from attnbench.errors import WrongResult
from attnbench.judge.answers import CaseAnswers
from attnbench.judge.bit_probe import BitProbe
from attnbench.judge.check import CallFailed, Check, verdict_on
from attnbench.judge.transfer import Transfer
from attnbench.judge.turn import Turn
from attnbench.operators.registry import build_case
from attnbench.problem.case import Case, flattened, operator_of
from attnbench.problem.definitions import Tensors
from attnbench.problem.encodings import POISON
from attnbench.problem.storage import shared_bytes
from attnbench.problem.tensors import seeds_of
from attnbench.reference.arrays import open_arrays
from attnbench.reference.input_set import Observation
from attnbench.runtime.bytecode import cache_bytecode_for
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.devices.base import Runtime, usable_cores
from attnbench.runtime.messages import BufferHandle, Caller, CaseInfo, CheckResult, TurnKind, Wanted
from attnbench.runtime.serve import BaseServer
from attnbench.runtime.shared_buffer import SharedBuffer

_SMALL_CASE_BYTES = 1 << 19  # below this, threads would mostly wait for the GIL


class ReferenceServer(BaseServer):
    runtime: Runtime
    _buffer: SharedBuffer | None = None
    _answers: CaseAnswers | None = None
    _turn: Turn | None = None
    _probe: BitProbe | None = None
    _baseline: Tensors | None = None
    _has_trusted = False  # a turn's verdict has rested on the agreement of two plugins
    _save_memory = False  # the backend has run out of memory before

    def start(self, device: str, descriptor: int) -> str | None:
        """Returns a warning if the reference will be slow."""
        if device != "cpu":
            cache_bytecode_for("torch")
        self._arrays, warning = open_arrays(device)
        self.runtime, self._device, self._descriptor = open_runtime(device), device, descriptor
        self._kept: dict[str, CaseAnswers] = {}
        self._free_at_start = self.runtime.free_bytes()
        return warning

    def open(self, values: dict[str, Any], seed: int, save_memory: bool, keep: bool) -> CaseInfo:
        """Opens a case. With `keep`, its reference answers are cached, as long as half of the memory stays free."""
        self._save_memory = save_memory
        if save_memory:
            self._kept.clear()
        buffer = self._open_buffer(case := flattened(build_case(values)))
        self._answers = self._kept.get(str(values)) or CaseAnswers(self._arrays, case, seed, self._threads_for(case))
        if keep and 2 * self.runtime.free_bytes() > self._free_at_start:
            self._kept[str(values)] = self._answers
        info = self._answers.info(buffer.handle)
        self._make_room()
        return info

    def check(
        self, layout: str, caller: str, tolerance: float | None, is_baseline: bool, is_timed: bool, repeats: bool
    ) -> CheckResult:
        """Checks the kernel that answers each `Wanted`. One that will not be timed is also tried on hidden NaN."""
        assert self._answers
        check = Check(self._answers.input_sets, self._worker(layout), tolerance)
        result = CheckResult(check.verdicts)
        try:
            outputs = check.run(repeats)
            result.is_approximate, result.repeatable = check.is_approximate, check.repeatable
            if check.observation:  # its outputs cannot be compared with another backend's
                self._observations |= {caller: check.observation} if is_timed else {}
            elif is_baseline:
                self._baseline = outputs
            if self._baseline:
                result.differences = self._answers.differences(outputs, self._baseline)
            if not is_timed:
                result.ignores_hidden_nan = check.ignores_hidden_nan()
        except WrongResult as error:
            result.wrong, result.cause, result.failing_call = str(error), error.cause, check.failing_call
        except CallFailed:
            pass  # the coordinator knows why
        self._make_room()
        return result

    def write_inputs(self, layout: str) -> None:
        """Writes the inputs of the first input set, on which a worker opens its job."""
        assert self._answers
        self._worker(layout).transfer.write(self._answers.first.inputs)
        self._make_room()

    def begin_turn(self, seed: int, kind: TurnKind) -> None:
        """Draws fresh inputs for one timed call of each backend."""
        assert self._answers
        self._turn = None  # its memory is needed for the next
        self._turn = Turn(self._answers, seed, kind)

    def write_turn(self, layout: str) -> None:
        assert self._turn
        self._worker(layout).transfer.write(self._turn.inputs)

    def judge_call(self, layout: str, caller: Caller) -> None:
        """Judges the outputs in the buffer. The verdict may have to wait for the end of the turn."""
        assert self._turn
        self._turn.judge(caller, self._worker(layout).transfer.read(), self._observations.get(caller.name))

    def end_turn(self) -> list[str]:
        """Returns the callers that were wrong."""
        assert self._turn
        self._turn.finish()
        self._has_trusted |= self._turn.rests_on_agreement
        self._make_room()
        return list(self._turn.wrong)

    def further_turns(self) -> list[TurnKind]:
        """The kinds that a group needs after its samples."""
        assert self._answers
        needed: dict[TurnKind, object] = {"in full": self._has_trusted, "reseeded": seeds_of(self._answers.case)}
        self._has_trusted = False
        return [kind for kind, reason in needed.items() if reason]

    def explain(self, layout: str, caller: str, when: str) -> CheckResult:
        """Why that caller's timed call was wrong. It calls the kernel again, as `check` does."""
        assert self._answers and self._turn
        check = Check(self._answers.input_sets, self._worker(layout))
        check.adapt_to(self._observations.get(caller))
        outputs, expectation = self._turn.wrong[caller], self._turn.own_answers.get(caller) or self._turn.whole
        error = check.why_wrong(outputs, when, expectation)
        return CheckResult([verdict_on(expectation, outputs)], wrong=str(error), cause=error.cause)

    def drop_baseline(self) -> None:
        self._baseline = None

    def open_probe(self, batch: dict[str, Any], alone: dict[str, Any], seed: int) -> BufferHandle:
        """Replaces `open`, for calls whose bits are only compared with each other."""
        buffer = self._open_buffer(flattened(case := build_case(batch)))
        self._probe = BitProbe(self._arrays, self.runtime, buffer.address, case, build_case(alone), seed)
        return buffer.handle

    def write_probe(self, layout: str, alone: bool) -> None:
        assert self._probe
        self._probe.write(layout, alone)

    def keep_probe(self, layout: str) -> None:
        assert self._probe
        self._probe.keep(layout)

    def probe_is_the_same(self, layout: str, alone: bool) -> bool:
        assert self._probe
        return self._probe.is_the_same(layout, alone)

    def close(self) -> None:
        self._answers = self._baseline = self._turn = self._probe = None
        self._has_trusted = False
        self._observations: dict[str, Observation] = {}  # by caller
        if buffer := self._buffer:
            self._buffer = None
            buffer.close()
        self.release_memory()  # a larger case cannot use these blocks, so a sweep would pile them up

    def release_memory(self) -> None:
        self._arrays.release_memory()

    def _make_room(self) -> None:
        if self._save_memory or self.runtime.is_low_on_memory():
            self.release_memory()

    def _threads_for(self, case: Case) -> int:
        """On a CPU the workers are paused while the answers are computed, so all cores are free."""
        if self._device != "cpu" or self._save_memory or operator_of(case).runs_users_code(case):
            return 1
        return 1 if shared_bytes(case) < _SMALL_CASE_BYTES else len(usable_cores())

    def _open_buffer(self, case: Case) -> SharedBuffer:
        self.close()
        self._workers: dict[str, _RemoteKernel] = {}  # by layout
        operator_of(case).get_ready(case, self._arrays.device)
        self._buffer = SharedBuffer.create(self.runtime, shared_bytes(case), self._descriptor)
        return self._buffer

    def _worker(self, layout: str) -> "_RemoteKernel":
        assert self._answers and self._buffer
        if layout not in self._workers:
            transfer = Transfer(self._arrays, self.runtime, self._answers.case, self._buffer.address, layout)
            self._workers[layout] = _RemoteKernel(self, transfer)
        return self._workers[layout]


class _RemoteKernel:
    """A backend's worker. The coordinator passes each request on to it, and the arrays go through the buffer."""

    def __init__(self, server: ReferenceServer, transfer: Transfer) -> None:
        self._server, self.transfer = server, transfer

    def call(self, inputs: Tensors, poison: float = POISON) -> Tensors:
        """The inputs are written afresh for every call, so that no backend can spoil them for the next."""
        with self._server._spent_on("transfer"):
            self.transfer.write(inputs, poison)
        return self._ask(Wanted("call", has_nan=math.isnan(poison)))

    def outputs_again(self) -> Tensors:
        return self._ask(Wanted("outputs again"))

    def _ask(self, wanted: Wanted) -> Tensors:
        self._server._make_room()  # the backend's call may need all the memory that its last one did
        if not self._server._ask(wanted):
            raise CallFailed
        return self.transfer.read()
