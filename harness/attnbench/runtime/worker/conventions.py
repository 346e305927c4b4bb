"""Converting tensors to the conventions that a plugin declares, and its outputs back. None of this is timed."""

from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.tensors import inputs_of
from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.frameworks import Framework, Functions, Inputs


class Converter:
    def __init__(self, framework: Framework, runtime: Runtime, case: Case, kernel: Functions, buffers: Inputs) -> None:
        self._framework, self._runtime, self._kernel, self._buffers = framework, runtime, kernel, buffers
        self._input_of = {tensor.gradient.name: tensor.name for tensor in inputs_of(case) if tensor.gradient}

    def convert(self, name: str) -> None:
        """Converts a freshly filled buffer in place, so that a captured graph still reads the right address."""
        if not (convention := self._kernel.conventions.get(name)):
            return
        framework, buffer = self._framework, self._buffers[name]
        self._runtime.synchronize()
        converted = (
            buffer.swapaxes(-1, -2) if convention.transposes else convention.convert(framework.namespace, buffer)
        )
        framework.wait(converted := framework.contiguous(converted))
        self._runtime.synchronize()
        self._runtime.copy(framework.address(buffer), framework.address(converted), buffer.nbytes)
        self._runtime.synchronize()

    def shape(self, name: str, usual: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which the plugin returns this output."""
        convention = self._kernel.conventions.get(name)
        return convention.shape(usual) if convention else usual

    def restored(self, name: str, array: Any) -> Any:
        """A contiguous output in the operator's own convention."""
        conventions, source = self._kernel.conventions, self._input_of.get(name)
        if name in conventions:
            array = array.swapaxes(-1, -2)
        elif source in conventions:  # the chain rule
            converted = self._kernel.views(self._buffers)[source]
            array = array * conventions[source].slope(self._framework.namespace, converted)
        else:
            return array
        self._framework.wait(array := self._framework.contiguous(array))
        return array
