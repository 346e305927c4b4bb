"""What the harness needs from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from attnbench.errors import Limit, PluginError, Unsupported
from attnbench.problem.case import Case, operator_of
from attnbench.problem.encodings import Paged
from attnbench.problem.storage import input_slots
from attnbench.problem.tensors import inputs_of
from attnbench.runtime.authoring import Kernel, active_framework

Inputs = Mapping[str, Any]  # arrays, by the names of the case's tensors
Outputs = tuple[Any, Any]  # what the plugin's forward function returned, and the gradients


class Functions:
    """A plugin's functions for one case, and how they take its tensors."""

    def __init__(self, kernel: Kernel, case: Case, layout: str) -> None:
        self._case, self._layout, self._tensors = case, layout, inputs_of(case)
        self._arguments, self._keywords, self._cotangents = (
            [tensor.name for tensor in self._tensors if tensor.passed_as == way]
            for way in ("argument", "keyword", "cotangent")
        )
        self.seed = next((tensor.name for tensor in self._tensors if tensor.passed_as == "seed"), None)
        self.differentiated = [tensor.name for tensor in self._tensors if tensor.gradient and case.needs_gradients]
        self.cached = [tensor.name for tensor in self._tensors if isinstance(tensor.encoding, Paged)]
        declared = (one for one in operator_of(case).conventions if one.name in (kernel.conventions or ()))
        self.conventions = {name: one for one in declared for name in one.tensors}
        self.forward, self.backward, self.plan = kernel.run, kernel.backward, kernel.plan
        self.store: Callable[..., Any] | None = kernel.store if self.cached else None

    def cotangent(self, inputs: Inputs) -> Any:
        return inputs[self._cotangents[0]]

    def run(self, inputs: Inputs) -> Any:
        return self.forward(*[inputs[name] for name in self._arguments], **self._keywords_in(inputs))

    def run_backward(self, inputs: Inputs, result: Any) -> Any:
        assert self.backward
        keywords = self._keywords_in(inputs)
        found = self.backward(*[inputs[name] for name in self._arguments], result, self.cotangent(inputs), **keywords)
        return self._with_views_folded(found)

    def with_views(self, inputs: Inputs) -> dict[str, Any]:
        """Makes each input that is a view of another anew, so that its gradient flows into that other."""
        views = (tensor for tensor in self._tensors if tensor.view_of in inputs)
        return {**inputs, **{one.name: inputs[str(one.view_of)][..., : one.shape(self._case)[-1]] for one in views}}

    def views(self, buffers: Inputs) -> Inputs:
        """The inputs as the plugin sees them. Under `store`, `stored` has made the cache already."""
        if self.store:
            others = {name: x for name, x in buffers.items() if name not in self.cached}
            return self._views(others) | self._cache_in(buffers)
        return self._views(buffers)

    def stored(self, buffers: Inputs) -> Inputs:
        """The paged inputs in the library's own format."""
        assert self.store
        cache = self._views(self._cache_in(buffers))
        made = self.store(*(cache[name] for name in self.cached))
        if not isinstance(made, tuple | list) or len(made) != len(self.cached):
            wanted = " and ".join(self.cached)
            raise PluginError(f"store must return a pair, for run's {wanted}, not a {type(made).__name__}")
        return dict(zip(self.cached, made, strict=True))

    def _keywords_in(self, inputs: Inputs) -> dict[str, Any]:
        seeding = active_framework().seed_keywords(inputs[self.seed]) if self.seed and self.seed in inputs else {}
        return {name: inputs[name] for name in self._keywords} | seeding

    def _views(self, buffers: Inputs) -> dict[str, Any]:
        found = {}
        for name, slot in input_slots(self._case, self._layout).items():
            if slot.array in buffers:
                view = slot.view(buffers[slot.array])
                if name in self.conventions and self.conventions[name].transposes:  # its memory is transposed already
                    view = view.reshape(self.conventions[name].shape(slot.shape))
                found[name] = view.swapaxes(1, 2) if slot.layout not in (None, self._layout) else view
        return self.with_views(found)

    def _with_views_folded(self, gradients: Any) -> Any:
        """A plugin that treats a view as an input of its own returns its gradient too, which is added to its base's."""
        listed = [tensor for tensor in self._tensors if tensor.view_of or tensor.name in self.differentiated]
        if not (isinstance(gradients, tuple | list) and len(self.differentiated) < len(gradients) == len(listed)):
            return gradients
        found, framework = {one.name: x for one, x in zip(listed, gradients, strict=True)}, active_framework()
        for one in listed:
            if one.view_of and (own := found.pop(one.name)) is not None:
                shared, rest = framework.split(found[one.view_of], own.shape[-1], -1)
                found[one.view_of] = framework.concatenate([shared + own, rest], -1)
        return tuple(found.values())

    def _cache_in(self, buffers: Inputs) -> dict[str, Any]:
        return {name: buffers[name] for name in self.cached if name in buffers}


@dataclass(frozen=True)
class Program:
    """One phase of a kernel: `timed(inputs, untimed(inputs))`."""

    timed: Callable[[Inputs, Any], Outputs]
    untimed: Callable[[Inputs], Any] = lambda inputs: None
    planned_bytes: int | None = None  # the memory of one call, where a compiler plans it or a graph holds it


class Framework(ABC):
    """Its module imports the library only when this is made, since the coordinator reads the static methods."""

    compiles_ahead: ClassVar[bool] = False  # a program no longer depends on the plugin's Python state
    namespace: Any  # the module of its elementwise functions, such as `exp`

    def __init__(self, device: str) -> None:
        self.device = device

    @staticmethod
    @abstractmethod
    def requirements(device: str) -> list[str]:
        """What a new environment needs so that the framework can use the device."""

    @staticmethod
    def variables(device: str, compile_threads: int) -> dict[str, str]:
        """Settings that the library reads on import."""
        return {}

    @staticmethod
    def cache_variables(folder: Path) -> dict[str, str]:
        """Settings that make it keep its compiled kernels there."""
        return {}

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    @abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: str) -> Any:
        """A contiguous array on the device that the harness may write through its address."""

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def contiguous(self, array: Any) -> Any:
        """The array in row-major memory on the device. Raises TypeError for anything but an array of this framework."""

    @abstractmethod
    def arange(self, size: int) -> Any: ...

    @abstractmethod
    def vector(self, values: Sequence[float]) -> Any: ...

    @abstractmethod
    def single(self, array: Any) -> Any:
        """The array in float32."""

    @abstractmethod
    def concatenate(self, arrays: Sequence[Any], axis: int) -> Any: ...

    @abstractmethod
    def split(self, array: Any, index: int, axis: int) -> Sequence[Any]: ...

    @abstractmethod
    def detach(self, array: Any) -> Any: ...

    @abstractmethod
    def program(self, kernel: Functions, case: Case, inputs: Inputs) -> Program: ...

    def graph(self, kernel: Functions, case: Case, inputs: Inputs) -> Program:
        """The program, captured once to be replayed on these very arrays."""
        raise Unsupported(f"{Limit.LIBRARY}: this framework has no graphs on {self.device}; use --launch eager")

    def renew(self, captured: Any, fresh: Any) -> Any:
        """The arrays that a graph must be given for it to see `fresh`. Both are what `store` returned."""
        return fresh

    def seed_keywords(self, seed: Any) -> dict[str, Any]:
        """How a plugin gets the seed of its random numbers, given as a scalar array."""
        return {}

    def constant(self, array: Any) -> Any:
        """A NumPy array, for use in a function that the framework traces."""
        return array

    def present(self, buffers: Inputs, kernel: Functions, case: Case) -> Inputs:
        """The buffers as a program takes them."""
        return kernel.views(buffers)

    def configure(self, case: Case) -> None:  # noqa: B027
        """Set process-wide switches for the case."""

    def wait(self, outputs: Any) -> None:  # noqa: B027
        """Return once the framework has handed all work for these outputs to the device."""

    def watch_memory(self, program: Program) -> Callable[[], int | None]:
        """Ask the result after one call: the most memory that it held at once, with its results, without its inputs."""
        return lambda: program.planned_bytes

    def compilations(self) -> int:
        """A count that rises whenever the framework compiles."""
        return 0

    def release_memory(self) -> None:  # noqa: B027
        """Return pooled memory to the device."""

    def forget_programs(self) -> None:  # noqa: B027
        """Drop compiled code."""


def explicit_program(kernel: Functions, case: Case) -> Program:
    """A program that needs no automatic differentiation: inference, or the plugin's own backward function."""
    if not case.needs_gradients:
        return Program(lambda inputs, _: (kernel.run(inputs), ()))
    return two_step_program(case, kernel.run, lambda inputs, result: (result, kernel.run_backward(inputs, result)))


def two_step_program(case: Case, forward: Callable[[Inputs], Any], pull: Callable[[Inputs, Any], Outputs]) -> Program:
    if case.phase == "bwd":
        return Program(timed=pull, untimed=forward)
    return Program(lambda inputs, _: pull(inputs, forward(inputs)))
