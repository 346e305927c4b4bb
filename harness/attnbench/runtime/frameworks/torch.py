"""PyTorch."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attnbench.errors import Limit, Spoilt, Unsupported
from attnbench.problem.case import Case
from attnbench.runtime.frameworks.base import (
    Framework,
    Functions,
    Inputs,
    Outputs,
    Program,
    explicit_program,
    two_step_program,
)

torch: Any


class TorchAdapter(Framework):
    @staticmethod
    def requirements(device: str) -> list[str]:
        return ["numpy", "torch"]

    @staticmethod
    def variables(device: str, compile_threads: int) -> dict[str, str]:
        return {"TORCHINDUCTOR_COMPILE_THREADS": str(compile_threads)}

    @staticmethod
    def cache_variables(folder: Path) -> dict[str, str]:
        return {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}  # its own place lasts only until /tmp is cleared

    def __init__(self, device: str) -> None:
        global torch
        self.namespace = torch = importlib.import_module("torch")
        if device == "cuda" and not torch.cuda.is_available():
            build = f"was built for CUDA {torch.version.cuda}" if torch.version.cuda else "was built without CUDA"
            raise ImportError(f"torch {torch.__version__} {build}, and cannot use this GPU")
        super().__init__(device)

    def versions(self) -> dict[str, str]:
        found = {"torch": str(torch.__version__)}
        if self.device == "cuda":
            found["cudnn"] = str(torch.backends.cudnn.version())
        return found

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Any:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)

    def address(self, array: Any) -> int:
        return array.data_ptr()

    def contiguous(self, array: Any) -> Any:
        if not isinstance(array, torch.Tensor):
            raise TypeError(f"a {type(array).__name__}, not a torch tensor")
        if type(array) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(f"a {type(array).__name__}, which could compute after the call; return a plain tensor")
        if array.device.type != self.device:
            raise TypeError(f"on {array.device.type}, not on {self.device}")
        return array.detach().contiguous()

    def arange(self, size: int) -> Any:
        return torch.arange(size, dtype=torch.int32, device=self.device)

    def vector(self, values: Sequence[float]) -> Any:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def single(self, array: Any) -> Any:
        return array.float()

    def concatenate(self, arrays: Sequence[Any], axis: int) -> Any:
        return torch.cat(list(arrays), axis)

    def split(self, array: Any, index: int, axis: int) -> Sequence[Any]:
        return array.split([index, array.shape[axis] - index], axis)

    def detach(self, array: Any) -> Any:
        return array.detach()

    def present(self, buffers: Inputs, kernel: Functions, case: Case) -> Inputs:
        inputs = super().present(buffers, kernel, case)
        leaves = kernel.differentiated if kernel.backward is None else ()
        inputs = {**inputs, **{name: inputs[name].detach().requires_grad_() for name in leaves}}
        return kernel.with_views(inputs) if leaves else inputs

    def configure(self, case: Case) -> None:
        torch.set_grad_enabled(case.needs_gradients)
        torch.set_float32_matmul_precision("high" if case.precision == "tf32" else "highest")
        if "torch._dynamo" in sys.modules:  # importing it costs seconds, and eager plugins never need it
            config = torch._dynamo.config
            # By default a second shape gets a slower, dynamic kernel, and a ninth runs eagerly.
            config.automatic_dynamic_shapes = False
            config.recompile_limit = config.accumulated_recompile_limit = 1_000_000
            config.fail_on_recompile_limit_hit = not config.suppress_errors

    def program(self, kernel: Functions, case: Case, inputs: Inputs) -> Program:
        return _seeded(self._eager(kernel, case), kernel, case)

    def _eager(self, kernel: Functions, case: Case) -> Program:
        if not case.needs_gradients or kernel.backward is not None:
            return explicit_program(kernel, case)

        def pull(inputs: Inputs, result: Any) -> Outputs:
            out = result[0] if isinstance(result, tuple | list) else result
            if not getattr(out, "requires_grad", False):
                raise Unsupported(f"{Limit.PLUGIN}: its result records no gradient")
            # Unlike backward(), grad() accumulates nothing between calls.
            leaves = [inputs[name] for name in kernel.differentiated]
            return result, torch.autograd.grad(out, leaves, kernel.cotangent(inputs), allow_unused=True)

        return two_step_program(case, kernel.run, pull)

    def graph(self, kernel: Functions, case: Case, inputs: Inputs) -> Program:
        if self.device != "cuda":
            return super().graph(kernel, case, inputs)
        eager = self._eager(kernel, case)
        with torch.cuda.stream(_capture_stream()):  # whatever loads, compiles or tunes does so now
            for _ in range(2):
                eager.timed(inputs, eager.untimed(inputs))
        forward, state, _ = _capture(lambda: eager.untimed(inputs)) if case.phase == "bwd" else (None, None, 0)
        graph, outputs, held = _capture(lambda: eager.timed(inputs, state))

        def replay(inputs: Inputs, _: Any) -> Outputs:
            graph.replay()
            return outputs

        return _seeded(Program(replay, lambda inputs: forward and forward.replay(), held), kernel, case)

    def renew(self, captured: Any, fresh: Any) -> Any:
        for old, new in zip(*map(torch.utils._pytree.tree_leaves, (captured, fresh)), strict=True):
            if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                once = tuple(
                    slice(None if stride else 1) for stride in old.stride()
                )  # an expanded axis has one element
                old[once].copy_(new[once])
        return captured

    def watch_memory(self, program: Program) -> Callable[[], int | None]:
        if self.device != "cuda" or program.planned_bytes is not None:
            return super().watch_memory(program)
        return _peak_from_now()

    def compilations(self) -> int:
        return torch._dynamo.utils.counters["stats"]["unique_graphs"] if "torch._dynamo" in sys.modules else 0

    def release_memory(self) -> None:
        if self.device == "cuda":
            torch.cuda.empty_cache()

    def forget_programs(self) -> None:
        if "torch._dynamo" in sys.modules:
            torch._dynamo.reset()


def seeding(seed: Any) -> Callable[[], None]:
    """Returns a function that seeds the generators of the CPU and of this scalar's device.

    It takes microseconds, whereas `torch.manual_seed` visits every kind of device.
    """
    import torch

    value, generators = int(seed), [torch.default_generator]
    if seed.is_cuda:
        generators.append(torch.cuda.default_generators[seed.device.index])

    def reseed() -> None:
        for generator in generators:
            generator.manual_seed(value)

    return reseed


def _seeded(program: Program, kernel: Functions, case: Case) -> Program:
    """Seeds before each forward pass, also within a queue of calls. Reading the seed waits, so that is not timed."""
    if not (name := kernel.seed):
        return program
    reseed: Callable[[], None]

    def untimed(inputs: Inputs) -> Any:
        nonlocal reseed
        (reseed := seeding(inputs[name]))()
        return program.untimed(inputs)

    def timed(inputs: Inputs, state: Any) -> Outputs:
        if case.phase != "bwd":
            reseed()
        return program.timed(inputs, state)

    return Program(timed, untimed, program.planned_bytes)


def _peak_from_now() -> Callable[[], int]:
    torch.cuda.reset_peak_memory_stats()
    # Requested bytes, because allocated bytes are rounded up to whatever block the pool had free.
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    return lambda: torch.cuda.memory_stats()["requested_bytes.all.peak"] - before


@functools.cache
def _capture_stream() -> Any:
    """Returns one stream for all captures, since libraries keep a workspace for each stream."""
    return torch.cuda.Stream()


def _capture(call: Callable[[], Any]) -> tuple[Any, Any, int]:
    """The graph, the arrays into which it writes its result, and the memory that it holds."""
    graph, peak = torch.cuda.CUDAGraph(), _peak_from_now()
    try:
        with torch.cuda.graph(graph, stream=_capture_stream()):
            result = call()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = str(error.__context__ or error).strip().partition("\n")[0]  # ending the capture fails too, less clearly
        raise Spoilt(
            f"{Limit.PLUGIN}: it cannot be captured in a graph, as when it waits for the GPU: {cause}"
        ) from error
    return graph, result, peak()
