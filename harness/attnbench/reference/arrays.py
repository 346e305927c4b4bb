"""The few operations in which NumPy and torch differ. The rest of the reference is written once, for both."""

import functools
import importlib
import math
from typing import Any, Protocol

from attnbench.problem.dtypes import DTYPES, FP8, FP8_LARGEST
from attnbench.reference.noise import NormalStream


class Memory(Protocol):
    """The memory of a device, by address."""

    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    def synchronize(self) -> None: ...


class Arrays:
    """NumPy. It has no bfloat16, so values of every dtype are held as float32."""

    device = "cpu"
    tile_elements = 1 << 19

    def __init__(self) -> None:
        self.xp: Any = importlib.import_module("numpy")
        self.ignore_float_errors()

    def ignore_float_errors(self) -> None:
        """In this thread. Wrong outputs are full of NaN, and that is for the verdict to say."""
        importlib.import_module("numpy").seterr(all="ignore")

    def seed(self, seed: int) -> None:
        self._noise = NormalStream(seed)

    def normal(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.held(self._noise.take(math.prod(shape)).reshape(shape), dtype)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.zeros(shape, dtype)

    def arange(self, start: int, stop: int) -> Any:
        return self.xp.arange(start, stop)

    def indices(self, values: list[int]) -> Any:
        return self.xp.array(values, "int64")

    def vector(self, values: tuple[float, ...]) -> Any:
        return self.xp.array(values, "float64")

    def from_host(self, x: Any) -> Any:
        """A NumPy array of float32."""
        return x

    def to_host(self, x: Any) -> Any:
        """Returns a NumPy array."""
        return x

    def cast(self, x: Any, dtype: str) -> Any:
        return x.astype(dtype, copy=False)

    def held(self, x: Any, dtype: str) -> Any:
        """float32 values rounded to the dtype, in whatever type holds that dtype here."""
        x = self.cast(x, "float32")
        return self.with_mantissa(x, 7) if dtype == "bfloat16" else self._in_float16(x) if dtype == "float16" else x

    def _in_float16(self, x: Any) -> Any:
        """Exactly what `astype` gives, several times faster: adding a large number makes float32 round as coarsely."""
        exponents = (x.view("int32") & 0x7F800000).clip((127 - 14) << 23, (127 + 16) << 23)
        large = (exponents + (13 << 23 | 1 << 22)).view("float32")
        rounded = (x + large - large) * 2.0**112 * 2.0**-112  # the factors turn 65,536 and more into infinity
        return self.xp.copysign(rounded, x)

    def rounded(self, x: Any, dtype: str) -> Any:
        return self.cast(self.held(x, dtype), "float32")

    def in_fp8(self, x: Any) -> Any:
        """float32 values rounded to FP8, and saturated. They stay float32."""
        x, kind = x.clip(-FP8_LARGEST, FP8_LARGEST), DTYPES[FP8]
        step = kind.smallest_normal * kind.epsilon
        subnormal = (x / step).round() * step
        return self.xp.where(abs(x) < kind.smallest_normal, subnormal, self.with_mantissa(x, kind.mantissa_bits))

    def with_mantissa(self, x: Any, bits: int, truncate: bool = False) -> Any:
        """float32 values cut to fewer mantissa bits, to nearest even unless truncated."""
        raw, dropped = x.view(self.xp.int32), 23 - bits
        if not truncate:
            raw = raw + ((1 << dropped - 1) - 1 + ((raw >> dropped) & 1))
        return (raw & -(1 << dropped)).view(self.xp.float32)

    def write(self, runtime: Memory, address: int, x: Any, dtype: str) -> None:
        """The dtype holds these values exactly."""
        x = self.xp.ascontiguousarray(x)
        if dtype == FP8:
            raw = (self._fp8_values[:127].searchsorted(abs(x)) + 128 * (x < 0)).astype("uint8")
        else:
            raw = (x.view("uint32") >> 16).astype("uint16") if dtype == "bfloat16" else self.cast(x, dtype)
        runtime.copy(address, raw.ctypes.data, raw.nbytes)

    def read(self, runtime: Memory, address: int, shape: tuple[int, ...], dtype: str) -> Any:
        raw = self.xp.empty(shape, {"bfloat16": "uint16", FP8: "uint8"}.get(dtype, dtype))
        runtime.copy(raw.ctypes.data, address, raw.nbytes)
        if dtype == FP8:
            return self._fp8_values[raw]
        return (raw.astype("uint32") << 16).view("float32") if dtype == "bfloat16" else self.cast(raw, "float32")

    @functools.cached_property
    def _fp8_values(self) -> Any:
        """Returns all FP8 values, indexed by their byte: a sign, four bits of exponent, and three of mantissa."""
        sizes = [
            (mantissa + 8 * (power > 0)) * 2.0 ** (max(power, 1) - 10) for power in range(16) for mantissa in range(8)
        ]
        sizes[-1] = math.nan
        return self.xp.array([*sizes, *(-size for size in sizes)], "float32")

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

    def indices(self, values: list[int]) -> Any:
        return self.xp.tensor(values, dtype=self.xp.int64, device=self.device)

    def vector(self, values: tuple[float, ...]) -> Any:
        return self.xp.tensor(values, dtype=self.xp.float64, device=self.device)

    def from_host(self, x: Any) -> Any:
        return self.xp.as_tensor(x, device=self.device)

    def to_host(self, x: Any) -> Any:
        return x.cpu().numpy()

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(self.xp, dtype))

    def held(self, x: Any, dtype: str) -> Any:
        return self.cast(x, dtype)

    def write(self, runtime: Memory, address: int, x: Any, dtype: str) -> None:
        raw = self.cast(x, dtype).contiguous()
        runtime.synchronize()
        runtime.copy(address, raw.data_ptr(), raw.nbytes)

    def read(self, runtime: Memory, address: int, shape: tuple[int, ...], dtype: str) -> Any:
        raw = self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device)
        runtime.synchronize()
        runtime.copy(raw.data_ptr(), address, raw.nbytes)
        return raw.bfloat16() if dtype == FP8 else raw  # torch has few operations on FP8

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
