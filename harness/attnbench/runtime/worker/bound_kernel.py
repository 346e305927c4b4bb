"""One kernel on one case, with its buffers."""

import contextlib
import functools
import random
import struct
from collections.abc import Callable, Iterator
from ctypes import addressof, create_string_buffer
from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.dtypes import FP8
from attnbench.problem.storage import Slot, input_arrays, slots
from attnbench.problem.tensors import gradients_of, results_of
from attnbench.runtime.clock import perf_counter
from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.frameworks import Framework, Functions, Inputs, Outputs, Program
from attnbench.runtime.worker import stray_writes
from attnbench.runtime.worker.conventions import Converter
from attnbench.runtime.worker.store_rules import arrays_in, require_same_cache


class Malformed(Exception):
    """The result is of the wrong type, shape or dtype, or the kernel wrote outside it."""


class BoundKernel:
    program: Program
    peak_bytes: int | None

    def __init__(self, framework: Framework, runtime: Runtime, case: Case, kernel: Functions, layout: str) -> None:
        self.framework, self.runtime, self.case, self.kernel = framework, runtime, case, kernel
        self._slots = slots(case, layout)
        self._arrays = input_arrays(case, layout)
        self._buffers = {name: framework.allocate(one.shape, one.dtype) for name, (one, *_) in self._arrays.items()}
        self._addresses = {name: framework.address(buffer) for name, buffer in self._buffers.items()}
        runtime.hold_pool(next(iter(self._addresses.values())))
        self._originals = {  # of the inputs that a call may update in place
            name: framework.allocate(one.shape, one.dtype)
            for name, (one, *_) in self._arrays.items()
            if one.tensor.may_be_overwritten
        }
        self._converter = Converter(framework, runtime, case, kernel, self._buffers)
        self._cache: Inputs = {}  # what `store` returned
        self.last_call_ms = 0.0
        self._is_captured = False
        if not kernel.store:  # or else they are made whenever the buffers are filled
            self.inputs = framework.present(self._buffers, kernel, case)

    def build_program(self, launch: str) -> None:
        self._is_captured = launch == "graph"
        build = self.framework.graph if self._is_captured else self.framework.program
        self.program = build(self.kernel, self.case, self.inputs)

    def call(self) -> Outputs:
        """One call that is no sample. It leaves its `peak_bytes`, and its rough time."""
        state = self.program.untimed(self.inputs)
        peak_since = self.framework.watch_memory(self.program)
        started = perf_counter()
        outputs = self.finish(self.program.timed(self.inputs, state))
        self.last_call_ms, self.peak_bytes = (perf_counter() - started) * 1e3, peak_since()
        return outputs

    def finish(self, outputs: Any) -> Any:
        self.framework.wait(outputs)
        self.runtime.synchronize()
        return outputs

    def fill_with_noise(self) -> None:
        """Stand-in inputs for compiling. Zeros would mislead an autotuner, because they draw less power."""
        self._fill(_write_noise)

    def load_inputs(self, shared: int) -> None:
        """Always into the same buffers, which exposes a result cached by identity or by address."""
        self._fill(
            lambda runtime, address, sharing: runtime.copy(address, shared + sharing[0].offset, sharing[0].nbytes)
        )

    def untimed_state(self) -> Any:
        """Runs what precedes a sample. It hides dout meanwhile, so a forward pass cannot do the backward's work."""
        hides = self.case.phase == "bwd"
        names = [name for name, (one, *_) in self._arrays.items() if hides and one.tensor.passed_as == "cotangent"]
        for name in names:
            _write_noise(self.runtime, self._addresses[name], self._arrays[name])
        state = self.finish(self.program.untimed(self.inputs))
        for name in names:
            self._write_again(name)
        return state

    def restore_inputs(self) -> bool:
        """Undoes what calls have updated in place since the inputs were loaded. Returns whether there was anything."""
        restored = False
        for name, original in self._originals.items():
            buffer, source, nbytes = self._addresses[name], self.framework.address(original), original.nbytes
            if len(set(self.runtime.checksums([(buffer, nbytes), (source, nbytes)]))) > 1:
                self.runtime.copy(buffer, source, nbytes)
                restored = True
        return restored

    def hand_over(self, outputs: Outputs, shared: int) -> None:
        """Copy the outputs into the shared buffer, for the reference to judge."""
        for name, array in self._named(outputs):
            slot, dense = self._slots[name], self._validated(name, array)
            self.runtime.synchronize()
            self.runtime.copy(shared + slot.offset, self.framework.address(dense), slot.nbytes)

    def fingerprint(self, outputs: Outputs) -> list[int]:
        dense = self.finish([self._validated(name, array) for name, array in self._named(outputs)])
        return self.runtime.checksums([(self.framework.address(array), array.nbytes) for array in dense])

    def require_no_stray_write(self) -> None:
        if stray_write := self.stray_write():
            raise Malformed(stray_write)

    def stray_write(self) -> str | None:
        """Where anything has written to the inputs' arrays since they were filled: margins and spare pages too."""
        if changed := _differing(self._checksums, self._buffer_checksums()):
            after = [self._on_host(name) for name in changed]
            for name in changed:
                self._write_again(name)
            pairs = zip(changed, after, strict=True)
            changes = [(self._arrays[name], bits != self._on_host(name)) for name, bits in pairs]
            return stray_writes.describe(changes)
        if changed := _differing(self._stored_checksums, self._cache_checksums()):
            return f"it writes to the KV cache that its store returned ({', '.join(changed)}); run may only read it"
        return None

    def _write_again(self, name: str) -> None:
        self._write(self.runtime, self._addresses[name], self._arrays[name])
        self._converter.convert(name)

    def _on_host(self, name: str) -> Any:
        return stray_writes.on_host(self.runtime, self._addresses[name], self._arrays[name][0])

    def _fill(self, write: Callable[[Runtime, int, list[Slot]], None]) -> None:
        """`write` fills one stored array, given its address and its tensors. It is kept, to locate a stray write."""
        self._write = write
        for name, address in self._addresses.items():
            write(self.runtime, address, self._arrays[name])
            self._converter.convert(name)
        for name, original in self._originals.items():
            self.runtime.copy(self.framework.address(original), self._addresses[name], original.nbytes)
        self._checksums = self._buffer_checksums()
        if self.kernel.store:
            self._store()
        self._stored_checksums = self._cache_checksums()

    def _buffer_checksums(self) -> dict[str, int]:
        names = [name for name in self._arrays if name not in self._originals]
        spans = [(self._addresses[name], self._arrays[name][0].nbytes) for name in names]
        return dict(zip(names, self.runtime.checksums(spans), strict=True))

    def _cache_checksums(self) -> dict[str, list[int]]:
        found = {}
        for name, stored in self._cache.items():
            dense = []
            for array in arrays_in(stored):
                with contextlib.suppress(TypeError):  # such as a scale on the host, which is no part of the pool
                    dense.append(self.framework.contiguous(array))
            spans = [(self.framework.address(array), array.nbytes) for array in self.finish(dense)]
            found[name] = self.runtime.checksums(spans)
        return found

    def _store(self) -> None:
        cache = self.finish(self.kernel.stored(self._buffers))
        require_same_cache(self.case, self._slots[self.kernel.cached[0]], cache)
        if self._is_captured:
            cache = self.finish({name: self.framework.renew(self.inputs[name], x) for name, x in cache.items()})
        self._cache = cache
        self.inputs = self.framework.present({**self._buffers, **cache}, self.kernel, self.case)

    def _named(self, outputs: Outputs) -> Iterator[tuple[str, Any]]:
        result, gradients = outputs
        wanted = [tensor.name for tensor in results_of(self.case)]
        if len(wanted) == 1:
            yield wanted[0], result
        elif isinstance(result, tuple | list) and len(result) == len(wanted):
            yield from zip(wanted, result, strict=True)
        else:
            raise Malformed(f"the case asks for {wanted[-1]} too: return ({', '.join(wanted)})")
        if names := [tensor.name for tensor in gradients_of(self.case)]:
            if not isinstance(gradients, tuple | list) or len(gradients) != len(names):
                raise Malformed(f"backward must return ({', '.join(names)})")
            yield from zip(names, gradients, strict=True)

    def _validated(self, name: str, array: Any) -> Any:
        slot = self._slots[name]
        if array is None:
            raise Malformed(f"{name} is missing")
        try:
            dense = self.framework.contiguous(array)
        except TypeError as error:
            raise Malformed(f"{name} is {error}") from None
        if (shape := tuple(dense.shape)) != (wanted := self._converter.shape(name, slot.shape)):
            swapped = len(shape) > 2 and (shape[0], shape[2], shape[1], *shape[3:]) == wanted
            cause = "heads and sequence swapped (check LAYOUT): " if swapped else ""
            if slot.tensor.may_be_overwritten and shape[:-2] + shape[:-3:-1] == wanted:
                cause = "the state is transposed (check CONVENTIONS): "
            layout = f" ({slot.layout})" if slot.layout else ""
            raise Malformed(f"{cause}{name} has shape {shape}, not {wanted}{layout}")
        if (dtype := str(dense.dtype).rpartition(".")[2]) != slot.dtype:
            raise Malformed(f"{name} has dtype {dtype}, not {slot.dtype}")
        return self._converter.restored(name, dense)


def _differing(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [name for name in before if before[name] != after[name]]


def _write_noise(runtime: Runtime, address: int, sharing: list[Slot]) -> None:
    own, total = sharing[0].tensor.encoding.stand_in(), sharing[0].nbytes
    noise = create_string_buffer(own, len(own)) if own else _noise(sharing[0].dtype, sharing[0].tensor.stand_in_range)
    copies = [(address, addressof(noise), done := min(total, len(noise)))]
    while done < total:
        copies.append((address + done, address, step := min(done, total - done)))
        done += step
    runtime.copy_all(copies)


@functools.cache
def _noise(dtype: str, within: tuple[float, float] | None) -> Any:
    draw = random.Random(0).gauss
    if dtype == FP8:  # either sign, and sizes from 1 to 8
        data = bytes(0x38 + round(abs(draw(0, 1)) * 1000) % 24 + 128 * (draw(0, 1) < 0) for _ in range(4099))
        return create_string_buffer(data, len(data))
    pack = {"float16": "<e", "bfloat16": "<f", "float32": "<f"}[dtype]
    upper_half = slice(2 if dtype == "bfloat16" else 0, None)
    uniform = random.Random(0).uniform
    values = (uniform(*within) if within else draw(0, 1) for _ in range(4099))  # prime, so rows differ
    data = b"".join(struct.pack(pack, value)[upper_half] for value in values)
    return create_string_buffer(data, len(data))
