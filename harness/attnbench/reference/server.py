"""The requests that the reference answers."""

import math
from typing import Any

from attnbench.problem.case import build_case, flattened
from attnbench.problem.definitions import Tensors
from attnbench.problem.dtypes import DTYPES, working_dtype
from attnbench.problem.storage import shared_bytes
from attnbench.problem.tensors import gradients_of
from attnbench.reference.arrays import open_arrays
from attnbench.reference.bit_probe import BitProbe
from attnbench.reference.diagnosis import diagnose
from attnbench.reference.expectation import WEAK_LIMIT, Expectation
from attnbench.reference.input_sets import MAIN, InputSet, input_sets
from attnbench.reference.lossy import why_not_lossy
from attnbench.reference.tiles import require_index_width_not_to_matter
from attnbench.reference.transfer import Transfer
from attnbench.runtime.bytecode import cache_bytecode_for
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.messages import BufferHandle, CaseInfo, Diagnosis, Differences, Verdict
from attnbench.runtime.serve import BaseServer
from attnbench.runtime.shared_buffer import SharedBuffer


class ReferenceServer(BaseServer):
    runtime: Runtime
    _buffer: SharedBuffer | None = None
    _probe: BitProbe | None = None
    _save_memory = False  # the backend has run out of memory before
    _expectations: dict[str, Expectation]
    _outputs: Tensors
    _previous: Tensors
    _baseline: Tensors
    _usual_error = 0.0  # the mean of the job in hand, on the random inputs

    def start(self, device: str, descriptor: int) -> str | None:
        """Returns a warning if the reference will be slow."""
        if device != "cpu":
            cache_bytecode_for("torch")
        self._arrays, warning = open_arrays(device)
        self.runtime, self._descriptor = open_runtime(device), descriptor
        self._kept: dict[str, dict[str, Expectation]] = {}
        self._free_at_start = self.runtime.free_bytes()
        return warning

    def open(self, case: dict[str, Any], seed: int, save_memory: bool, keep: bool) -> CaseInfo:
        """With `keep`, its answers stay for the next time, as long as half of the memory does too."""
        self._save_memory = save_memory
        if save_memory:
            self._kept.clear()
        self.close()
        self._case = flattened(build_case(case))
        self._case.mask._get_ready(self._case.batch, self._case.heads, self._arrays.device)
        require_index_width_not_to_matter(self._arrays, self._case)
        self._buffer = SharedBuffer.create(self.runtime, shared_bytes(self._case), self._descriptor)
        self._transfer = Transfer(self._arrays, self.runtime, self._case, self._buffer.address)
        (self._main, first), *later = input_sets(self._case).items()
        sets = dict([(MAIN, first), *later])
        self._expectations = self._kept.get(str(case)) or {name: self._expect(one, seed) for name, one in sets.items()}
        if keep and 2 * self.runtime.free_bytes() > self._free_at_start:
            self._kept[str(case)] = self._expectations
        # Plain attention too is computed now, while no backend holds memory.
        limits = {name: max(map(found.limit, found.outputs)) for name, found in self._expectations.items()}
        expectation = self._expectations[MAIN]
        largest = float(abs(expectation.values["out"]).max())
        self._make_room()
        return CaseInfo(
            buffer=self._buffer.handle,
            visible_pairs=expectation.visible_pairs,
            visible_keys=int(expectation.keys_seen.sum()),
            has_hidden_slots=bool(self._case.page_size or not expectation.keys_seen.all()),
            later_sets={name: one.phrase for name, one in sets.items() if name != MAIN},
            is_weak_check=limits[MAIN] > WEAK_LIMIT,
            output_step=largest
            and DTYPES[working_dtype(self._case.dtype)].epsilon * 2.0 ** math.floor(math.log2(largest)),
        )

    def _expect(self, input_set: InputSet, seed: int) -> Expectation:
        with self._spent_on("inputs"):
            inputs = input_set.draw(self._arrays, self._case, seed)
            self.runtime.synchronize()
        return Expectation(self._arrays, self._case, inputs, input_set.strictness(self._case))

    def write_inputs(self, layout: str, input_set: str) -> None:
        """Write the inputs afresh for every call, so that no backend can spoil them for the next."""
        self._input_set = input_set
        self._transfer.write(self._current.inputs, layout)
        self._make_room()

    def mix_inputs(self, layout: str, input_set: str, others: list[str]) -> None:
        """The main inputs, but for some tensors, which come from that set. No verdict on them means anything."""
        self._input_set, other = MAIN, self._expectations[input_set]
        self._transfer.write(self._current.inputs | {name: other.inputs[name] for name in others}, layout)
        self._make_room()

    def hide_nan(self, layout: str) -> None:
        """The main inputs, with NaN in the keys and values that nobody sees."""
        self._input_set = MAIN
        inputs, seen = self._current.inputs, self._current.keys_seen[..., None]
        hidden = {name: self._arrays.xp.where(seen, inputs[name], math.nan) for name in "kv"}
        self._transfer.write(inputs | hidden, layout, poison=math.nan)

    def judge(self) -> Verdict:
        """It leaves in the buffer how far a later call's rows may lie from these."""
        expectation, names = self._current, tuple(self._current.outputs)
        self._previous, self._outputs = self._outputs, self._transfer.read(names)
        found = {name: expectation.judge(name, self._outputs[name]) for name in names}
        error, limit, _ = max(found.values(), key=lambda one: one.error / one.limit)
        mean_error = float(found["out"].row_errors.mean())
        if self._set_name == "random":
            self._usual_error = mean_error
        if self._input_set == MAIN:
            self._transfer.write_allowances(
                {name: expectation.allowance(name, found[name].row_errors) for name in names}
            )
        self._make_room()  # the backend's next call may need all that its last one did
        return Verdict(
            error=error,
            error_limit=limit,
            mean_error=mean_error,
            same_as_before=bool(self._previous) and _equal(self._outputs, self._previous),
            all_zero=not any(bool((value != 0).any()) for name, value in self._outputs.items() if name != "lse"),
        )

    def diagnose(self) -> Diagnosis:
        """Why the outputs just judged are wrong."""
        return Diagnosis(*diagnose(self._current, self._outputs))

    def why_not_lossy(self, tolerance: float) -> str | None:
        """The outputs just judged are past the limit. None if that is only noise, and within the tolerance."""
        most = tolerance if self._input_set == MAIN else math.inf
        return why_not_lossy(self._current, self._outputs, self._set_name, most, self._usual_error)

    def keep_as_baseline(self) -> None:
        self._baseline = self._outputs

    def drop_baseline(self) -> None:
        self._baseline = {}

    def baseline_differences(self) -> Differences | None:
        if not self._baseline:
            return None
        ours, theirs = (
            {name: self._arrays.cast(value, "float32") for name, value in outputs.items()}
            for outputs in (self._outputs, self._baseline)
        )
        output_diff, gradient_diff = float(abs(ours["out"] - theirs["out"]).max()), None
        if self._case.needs_gradients:
            names = [tensor.name for tensor in gradients_of(self._case)]
            gap = sum(float(((ours[name] - theirs[name]) ** 2).sum()) for name in names)
            size = sum(float((theirs[name] ** 2).sum()) for name in names)
            gradient_diff = math.sqrt(gap / size) if size else math.inf if gap else 0.0
        return Differences(output_diff, gradient_diff)

    def open_probe(self, batch: dict[str, Any], alone: dict[str, Any], seed: int) -> BufferHandle:
        """In place of `open`, for calls whose bits are only compared with each other."""
        self.close()
        case = build_case(batch)
        case.mask._get_ready(flattened(case).batch, case.heads, self._arrays.device)
        self._buffer = SharedBuffer.create(self.runtime, shared_bytes(case), self._descriptor)
        self._probe = BitProbe(self._arrays, self.runtime, self._buffer.address, case, build_case(alone), seed)
        return self._buffer.handle

    def write_probe(self, layout: str, alone: bool) -> None:
        assert self._probe
        self._probe.write(layout, alone)

    def keep_probe(self) -> None:
        assert self._probe
        self._probe.keep()

    def probe_is_the_same(self, alone: bool) -> bool:
        assert self._probe
        return self._probe.is_the_same(alone)

    def end_job(self) -> None:
        self._outputs, self._previous = {}, {}
        self._make_room()

    def close(self) -> None:
        self._expectations, self._baseline = {}, {}
        self._probe = None
        if buffer := self._buffer:
            self._buffer = None
            buffer.close()
        self.end_job()
        self.release_memory()  # a larger case cannot use these blocks, so a sweep would pile them up

    def release_memory(self) -> None:
        self._arrays.release_memory()

    def _make_room(self) -> None:
        if self._save_memory or self.runtime.is_low_on_memory():
            self.release_memory()

    @property
    def _set_name(self) -> str:
        return self._main if self._input_set == MAIN else self._input_set

    @property
    def _current(self) -> Expectation:
        return self._expectations[self._input_set]


def _equal(these: Tensors, those: Tensors) -> bool:
    return all(bool((value == those[name]).all()) for name, value in these.items())
