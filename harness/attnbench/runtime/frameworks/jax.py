"""JAX. Programs are compiled ahead of time, so nothing can be traced again while they are timed."""

import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.tensors import results_of
from attnbench.runtime.frameworks.base import Framework, Functions, Inputs, Program

jax: Any
jnp: Any


class JaxAdapter(Framework):
    compiles_ahead = True

    @staticmethod
    def requirements(device: str) -> list[str]:
        return ["jax[cuda13]" if device == "cuda" else "jax"]

    @staticmethod
    def variables(device: str, compile_threads: int) -> dict[str, str]:
        usual = {
            "JAX_PLATFORMS": device if device == "cpu" else f"{device},cpu",
            # Otherwise JAX takes 75% of the GPU at once, and never returns what its own pool grew to.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
        }
        if not os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION"):  # JAX refuses to start with both of its names set
            usual["XLA_CLIENT_MEM_FRACTION"] = "0.95"
        return usual

    @staticmethod
    def cache_variables(folder: Path) -> dict[str, str]:
        return {"JAX_COMPILATION_CACHE_DIR": str(folder / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def __init__(self, device: str) -> None:
        global jax, jnp
        jax, jnp = map(importlib.import_module, ("jax", "jax.numpy"))
        self.namespace = jnp
        try:
            self._device = jax.devices(device)[0]
        except (RuntimeError, AssertionError) as error:
            _blame_settings(device)
            build = "has its CUDA plugin" if importlib.util.find_spec("jax_plugins") else "was built without CUDA"
            raise ImportError(f"jax {jax.__version__} {build}, and cannot use this GPU ({error})") from None
        super().__init__(device)

    def versions(self) -> dict[str, str]:
        found = {"jax": jax.__version__, "jaxlib": importlib.import_module("jaxlib").__version__}
        cuda = getattr(jax._src.lib, "cuda_versions", None)
        if self.device == "cuda" and cuda:
            found["cudnn"] = str(cuda.cudnn_get_version())
        return found

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Any:
        if self.device == "cpu":  # jnp.zeros compiles a program for each shape, which takes far longer than a copy
            zeros = importlib.import_module("numpy").zeros(shape, jnp.dtype(dtype))
            return jax.device_put(zeros, may_alias=False).block_until_ready()
        return jnp.zeros(shape, dtype).block_until_ready()

    def address(self, array: Any) -> int:
        return array.unsafe_buffer_pointer()

    def contiguous(self, array: Any) -> Any:
        if not isinstance(array, jax.Array):
            raise TypeError(f"a {type(array).__name__}, not a JAX array")
        return array

    def arange(self, size: int) -> Any:
        return jnp.arange(size, dtype=jnp.int32)

    def vector(self, values: Sequence[float]) -> Any:
        return jnp.array(values, jnp.float32)

    def single(self, array: Any) -> Any:
        return array.astype(jnp.float32)

    def concatenate(self, arrays: Sequence[Any], axis: int) -> Any:
        return jnp.concatenate(arrays, axis)

    def split(self, array: Any, index: int, axis: int) -> Sequence[Any]:
        return jnp.split(array, [index], axis)

    def detach(self, array: Any) -> Any:
        return jax.lax.stop_gradient(array)

    def seed_keywords(self, seed: Any) -> dict[str, Any]:
        return {"key": jax.random.key(seed)}

    def constant(self, array: Any) -> Any:
        return jax.lax.optimization_barrier(array)  # XLA would spend minutes folding a large one

    def present(self, buffers: Inputs, kernel: Functions, case: Case) -> Inputs:
        return buffers  # JAX has no views: the program transposes, and XLA may fuse that away

    def configure(self, case: Case) -> None:
        # JAX's own default for float32 is TF32, and PyTorch's is strict.
        precision = {"strict": "highest", "tf32": "tensorfloat32"}[case.precision] if case.dtype == "float32" else None
        jax.config.update("jax_default_matmul_precision", precision)

    def graph(self, kernel: Functions, case: Case, inputs: Inputs) -> Program:
        if self.device != "cuda":
            return super().graph(kernel, case, inputs)
        # XLA makes command buffers, its CUDA graphs, only of longer runs of kernels unless told so.
        return self.program(kernel, case, inputs, xla_gpu_graph_min_graph_size=1)

    def program(self, kernel: Functions, case: Case, inputs: Inputs, **options: Any) -> Program:
        def forward(buffers: Inputs) -> tuple[Any, Any]:
            inputs = kernel.views(buffers)
            if not case.needs_gradients or kernel.backward:
                return kernel.run(inputs), None

            def run(*leaves: Any) -> Any:
                return kernel.run(
                    kernel.with_views({**inputs, **dict(zip(kernel.differentiated, leaves, strict=True))})
                )

            leaves, has_two = (inputs[name] for name in kernel.differentiated), len(results_of(case)) > 1
            out, pullback, *second = jax.vjp(run, *leaves, has_aux=has_two)
            return (out, *second) if has_two else out, pullback

        def gradients(buffers: Inputs, state: tuple[Any, Any]) -> Any:
            inputs, (result, pullback) = kernel.views(buffers), state
            if not case.needs_gradients:
                return ()
            return kernel.run_backward(inputs, result) if kernel.backward else pullback(kernel.cotangent(inputs))

        def whole(inputs: Inputs) -> tuple[Any, Any]:
            state = forward(inputs)
            return state[0], gradients(inputs, state)  # XLA drops whatever is not returned

        if case.phase != "bwd":
            run, planned = _compile(whole, options, inputs)
            return Program(lambda inputs, _: run(inputs), planned_bytes=planned)
        run_forward, _ = _compile(forward, options, inputs)
        pull, planned = _compile(gradients, options, inputs, run_forward(inputs))
        return Program(lambda inputs, state: (state[0], pull(inputs, state)), run_forward, planned)

    def wait(self, outputs: Any) -> None:
        jax.block_until_ready(outputs)

    def forget_programs(self) -> None:
        jax.clear_caches()


def _compile(
    function: Callable[..., Any], options: dict[str, Any], *arguments: Any
) -> tuple[Callable[..., Any], int | None]:
    compiled = jax.jit(function).lower(*arguments).compile(options or None)
    plan = compiled.memory_analysis()
    return compiled, plan and plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes


def _blame_settings(device: str) -> None:
    """JAX only logs a variable that it refuses, and then finds no GPU."""
    platforms = os.environ.get("JAX_PLATFORMS", "")
    if platforms and device not in platforms.replace("gpu", "cuda").split(","):
        raise ImportError(f"JAX_PLATFORMS={platforms} keeps JAX off {device}. Unset it") from None
    read_options = getattr(sys.modules.get("jaxlib.xla_client"), "generate_pjrt_gpu_plugin_options", None)
    try:
        if read_options:  # it is no public function
            read_options()
    except ValueError as error:
        raise ImportError(f"JAX refuses your settings: {error}") from None
