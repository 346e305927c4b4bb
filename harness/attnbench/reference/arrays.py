"""The few operations in which NumPy and torch differ. The rest of the reference is written once, for both."""

import importlib
from typing import Any

from attnbench.problem.storage import Slot
from attnbench.runtime.devices.base import Runtime


class Arrays:
    """NumPy. It has no bfloat16, so values of every dtype are held as float32."""

    device = "cpu"
    tile_elements = 1 << 19

    def __init__(self) -> None:
        self.xp: Any = importlib.import_module("numpy")
        self.xp.seterr(all="ignore")  # wrong outputs are full of NaN, and that is for the verdict to say

    def seed(self, seed: int) -> None:
        self._generator = self.xp.random.default_rng(seed)

    def normal(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.held(self._generator.standard_normal(shape, "float32"), dtype)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.zeros(shape, dtype)

    def arange(self, start: int, stop: int) -> Any:
        return self.xp.arange(start, stop)

    def vector(self, values: tuple[float, ...]) -> Any:
        return self.xp.array(values, "float64")

    def cast(self, x: Any, dtype: str) -> Any:
        return x.astype(dtype, copy=False)

    def held(self, x: Any, dtype: str) -> Any:
        """float32 values rounded to the dtype, in whatever type holds that dtype here."""
        return self.with_mantissa(x, 7) if dtype == "bfloat16" else self.cast(self.cast(x, dtype), "float32")

    def rounded(self, x: Any, dtype: str) -> Any:
        return self.cast(self.held(x, dtype), "float32")

    def with_mantissa(self, x: Any, bits: int, truncate: bool = False) -> Any:
        """float32 values cut to fewer mantissa bits, to nearest even unless truncated."""
        raw, dropped = x.view(self.xp.int32), 23 - bits
        if not truncate:
            raw = raw + ((1 << dropped - 1) - 1 + ((raw >> dropped) & 1))
        return (raw & -(1 << dropped)).view(self.xp.float32)

    def write(self, runtime: Runtime, buffer: int, slot: Slot, x: Any) -> None:
        x = self.xp.ascontiguousarray(slot.pack(x))
        raw = (x.view("uint32") >> 16).astype("uint16") if slot.dtype == "bfloat16" else self.cast(x, slot.dtype)
        runtime.copy(buffer + slot.offset, raw.ctypes.data, slot.nbytes)

    def read(self, runtime: Runtime, buffer: int, slot: Slot) -> Any:
        raw = self.xp.empty(slot.shape, "uint16" if slot.dtype == "bfloat16" else slot.dtype)
        runtime.copy(raw.ctypes.data, buffer + slot.offset, slot.nbytes)
        x = (raw.astype("uint32") << 16).view("float32") if slot.dtype == "bfloat16" else self.cast(raw, "float32")
        return slot.unpack(x)

    def release_memory(self) -> None:
        pass


class TorchArrays(Arrays):
    tile_elements = 1 << 26

    def __init__(self, device: str) -> None:
        self.xp = importlib.import_module("torch")
        self.device = device
        self._generator = self.xp.Generator(device)

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def normal(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.randn(shape, generator=self._generator, dtype=getattr(self.xp, dtype), device=self.device)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def arange(self, start: int, stop: int) -> Any:
        return self.xp.arange(start, stop, device=self.device)

    def vector(self, values: tuple[float, ...]) -> Any:
        return self.xp.tensor(values, dtype=self.xp.float64, device=self.device)

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(self.xp, dtype))

    def held(self, x: Any, dtype: str) -> Any:
        return self.cast(x, dtype)

    def write(self, runtime: Runtime, buffer: int, slot: Slot, x: Any) -> None:
        raw = slot.pack(x).contiguous()
        runtime.synchronize()
        runtime.copy(buffer + slot.offset, raw.data_ptr(), slot.nbytes)

    def read(self, runtime: Runtime, buffer: int, slot: Slot) -> Any:
        raw = self.xp.empty(slot.shape, dtype=getattr(self.xp, slot.dtype), device=self.device)
        runtime.synchronize()
        runtime.copy(raw.data_ptr(), buffer + slot.offset, slot.nbytes)
        return slot.unpack(raw)

    def release_memory(self) -> None:
        getattr(self.xp, self.device).empty_cache()


def open_arrays(device: str) -> tuple[Arrays, str | None]:
    """The best library for the device, and a warning if that is a slow one."""
    if device == "cpu":
        return Arrays(), None
    try:
        return TorchArrays(device), None
    except (ImportError, RuntimeError, AssertionError):
        return Arrays(), f"the reference runs on the CPU, which is slow; install a build of torch for {device}"
