"""NumPy: CPU only, and no gradients but the plugin's own."""

import importlib
from collections.abc import Sequence
from typing import Any

from attnbench.errors import Limit, Unsupported
from attnbench.problem.case import Case
from attnbench.runtime.frameworks.base import Framework, Functions, Inputs, Program, explicit_program

np: Any


class NumpyAdapter(Framework):
    @staticmethod
    def requirements(device: str) -> list[str]:
        return ["numpy"]

    def __init__(self, device: str) -> None:
        global np
        self.namespace = np = importlib.import_module("numpy")
        if device != "cpu":
            raise Unsupported(f"{Limit.LIBRARY}: a NumPy plugin runs on the CPU only; pass --device cpu")
        super().__init__(device)

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__}

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Any:
        if dtype in np.sctypeDict:
            return np.empty(shape, dtype)
        try:
            import ml_dtypes
        except ImportError:
            raise Unsupported(f"{Limit.BUILD}: NumPy needs ml_dtypes for {dtype}: pip install ml_dtypes") from None
        return np.empty(shape, getattr(ml_dtypes, dtype))

    def address(self, array: Any) -> int:
        return array.ctypes.data

    def contiguous(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"a {type(array).__name__}, not a NumPy array")
        return np.ascontiguousarray(array)

    def arange(self, size: int) -> Any:
        return np.arange(size, dtype=np.int32)

    def vector(self, values: Sequence[float]) -> Any:
        return np.array(values, np.float32)

    def single(self, array: Any) -> Any:
        return array.astype(np.float32)

    def concatenate(self, arrays: Sequence[Any], axis: int) -> Any:
        return np.concatenate(arrays, axis)

    def split(self, array: Any, index: int, axis: int) -> Sequence[Any]:
        return np.split(array, [index], axis)

    def detach(self, array: Any) -> Any:
        return array

    def seed_keywords(self, seed: Any) -> dict[str, Any]:
        return {"seed": int(seed)}

    def program(self, kernel: Functions, case: Case, inputs: Inputs) -> Program:
        if case.needs_gradients and kernel.backward is None:
            raise Unsupported(f"{Limit.PLUGIN}: NumPy has no automatic gradients; define backward(q, k, v, out, dout)")
        return explicit_program(kernel, case)
