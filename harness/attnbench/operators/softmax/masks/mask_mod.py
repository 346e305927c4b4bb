"""Flex's mask_mod and score_mod on whole arrays."""

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

Rule = Callable[..., Any]


def adapted(function: Rule) -> Rule:
    """Returns the function, wrapped to take whole arrays if it needs torch."""
    import numpy as np

    try:
        seen = function(*np.ix_(*[[0, 0]] * 4))
    except Exception as error:
        if sys.modules.get("torch") or isinstance(error, AttributeError):  # `(i - j).abs()` needs no import
            return MaskMod(function)
        raise
    torch = sys.modules.get("torch")
    return MaskMod(function) if torch and isinstance(seen, torch.Tensor) else function


class MaskMod:
    """A function of four 0-dim indices, perhaps after a score. Its tables are the other tensors that it reads."""

    def __init__(self, function: Rule, takes_score: bool = False) -> None:
        import torch

        self.function = function
        probes = [torch.zeros((), dtype=dtype) for dtype in [torch.float32] * takes_score + [torch.int32] * 4]
        read = _tensors_read(function, probes)
        self._reads = [read.pop(id(probe), None) is not None for probe in probes]
        self.tables = list(read.values())
        for table in self.tables:
            if table._base is not None:  # torch.compile would rebuild a view from its base, which does not move
                torch.utils.swap_tensors(table, table.detach().clone())
            table.detach_()  # it is a constant, even if it is a Parameter

    def move_tables(self, device: Any) -> None:
        """Moves the tables in place, since closures hold them.

        They are made on the CPU, because random tables made on a GPU would have other values.
        """
        for table in self.tables:
            table.data = table.data.to(device)

    def __call__(self, *indices: Any) -> Any:
        """Tensors give a tensor on their device, and anything else a NumPy array."""
        import torch

        tensors = [index for index in indices if isinstance(index, torch.Tensor)]
        if len(tensors) == len(indices) and all(index.ndim == 0 for index in tensors):  # Flex is calling
            return self.function(*indices)
        if tensors:
            return self._on_arrays([torch.as_tensor(index, device=tensors[0].device) for index in indices])
        import numpy as np

        return self._on_arrays([torch.from_numpy(np.array(index)) for index in indices]).numpy()

    def _on_arrays(self, indices: list[Any]) -> Any:
        import torch

        rank, device = max(index.ndim for index in indices), indices[0].device
        # An index that it never reads must not multiply the result's size.
        indices = [index if read else index.new_zeros(()) for index, read in zip(indices, self._reads, strict=True)]
        indices = [index.reshape((1,) * (rank - index.ndim) + index.shape) for index in indices]
        elsewhere = [(table, table.data) for table in self.tables if table.device != device]
        try:
            for table, data in elsewhere:
                table.data = data.to(device)
            with torch.device(device):
                return self._mapped(*indices)
        finally:
            for table, data in elsewhere:  # a compiled kernel may depend on where they were
                table.data = data

    def _mapped(self, *indices: Any) -> Any:
        import torch

        if indices[0].ndim == 0:
            return self.function(*indices)
        axes = tuple(0 if len(index) > 1 else None for index in indices)
        rest = [index if len(index) > 1 else index[0] for index in indices]
        return torch.vmap(self._mapped, axes)(*rest) if 0 in axes else self._mapped(*rest)[None]


def _tensors_read(function: Rule, arguments: Sequence[Any]) -> dict[int, Any]:
    """Returns, by id, the tensors that the function reads and that outlive the call.

    A mask_mod cannot branch on its indices, so one call shows them all.
    """
    import torch

    read: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def noted(value: Any) -> Any:
        """Records the tensors in this value, and returns it with them on the CPU, where the arguments are."""
        if isinstance(value, torch.Tensor):
            read[id(value)] = value
            return value.cpu()
        return type(value)(map(noted, value)) if type(value) in (tuple, list) else value

    class TableFinder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            options = {name: noted(value) for name, value in (kwargs or {}).items()}
            # `b.new_ones(())`, as in and_masks, and `b.device` do not depend on b's value.
            is_blind = getattr(operation, "__name__", "").startswith("new_") or operation in blind_getters
            return operation(args[0], *noted(args[1:]), **options) if is_blind else operation(*noted(args), **options)

    blind_getters = [getattr(torch.Tensor, name).__get__ for name in ("device", "dtype", "shape")]
    with TableFinder():
        seen = function(*arguments)
    if not isinstance(seen, torch.Tensor):
        raise TypeError(f"it returns a {type(seen).__name__}, not a tensor")
    del seen
    return dict(read.popitem() for _ in range(len(read)))  # a tensor with a weak reference cannot be swapped
