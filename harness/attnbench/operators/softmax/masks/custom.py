"""A user's own mask: a Python function of the indices."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from attnbench.errors import CaseCodeError, Unsupported, unknown
from attnbench.operators.softmax.masks.base import Mask
from attnbench.operators.softmax.masks.loading import blamed, load
from attnbench.operators.softmax.masks.mask_mod import MaskMod, Rule, adapted
from attnbench.operators.softmax.masks.source import MaskSource, how_to_define, read_source

_TILE_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Mask):
    """Calls `function(b, h, i, j)` from `file`. The coordinator reads the file; only workers run it."""

    kind = "custom"
    _usage = ":FILE.py:FUNCTION"

    file: str
    function: str
    _source: MaskSource

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        rule = self._rule
        jax = isinstance(rule, MaskMod) and sys.modules.get("jax")
        if jax and any(isinstance(index, jax.core.Tracer) for index in (b, h, i, j)):
            raise Unsupported(f"JAX cannot trace mask {self}, which uses torch; call attnbench.dense_mask(case)")
        try:
            seen = rule(b, h, i, j)
        except Exception as error:
            raise self._blamed(error) from error
        if not (isinstance(seen, bool) or str(getattr(seen, "dtype", "")).endswith("bool")):
            remedy = how_to_define(self.function) if callable(seen) else "end it in a comparison"
            raise CaseCodeError(f"mask {self} must return booleans; {remedy}")
        return seen

    @property
    def per_batch(self) -> bool:
        return self._probed_shape[0] > 1

    @property
    def per_head(self) -> bool:
        return self._probed_shape[1] > 1

    def _get_ready(self, batch: int, heads: int, device: str) -> None:
        import numpy as np

        if isinstance(rule := self._rule, MaskMod) and rule.tables:
            # On a GPU, an index past a table's end would take the process down. The borders reach every end.
            rows, keys = np.arange(self.seq), np.arange(self.kv_seq)
            for i, j in ((rows, keys[[0, -1]]), (rows[[0, -1]], keys)):
                self.visible(*np.ix_(np.arange(batch), np.arange(heads), i, j))
            rule.move_tables(device)
        _ = self._probed_shape, self._diagonal  # a compiler may ask, and cannot trace the search

    @functools.cached_property
    def _rule(self) -> Rule:
        with self._at_fault():
            names = vars(load(self.file, self._source.imports_torch))
        if self.function not in names:
            functions = [name for name, value in names.items() if callable(value)]
            raise CaseCodeError(f"mask {self}: {unknown('function', self.function, functions)}")
        try:
            inspect.signature(names[self.function]).bind(*"bhij")
        except TypeError:
            raise CaseCodeError(
                f"mask {self} is not a function of four indices; {how_to_define(self.function)}"
            ) from None
        with self._at_fault():
            return adapted(names[self.function])

    @functools.cached_property
    def _probed_shape(self) -> tuple[int, ...]:
        """2 along each axis that it varies along. The indices are 0, which every table has."""
        import numpy as np

        return np.broadcast_shapes(np.shape(self.visible(*np.ix_(*[[0, 0]] * 4))), (1, 1, 1, 1))

    @functools.cached_property
    def _diagonal(self) -> int | None:
        return None if self.per_batch or self.per_head else _diagonal_of(self, self.seq, self.kv_seq)

    @contextlib.contextmanager
    def _at_fault(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._blamed(error) from error

    def _blamed(self, error: Exception) -> Exception:
        if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] == "torch":
            return Unsupported(f"mask {self} needs torch; install that here, or write the mask with operators alone")
        extent = f"the batch, the heads, {self.seq} queries and {self.kv_seq} keys"
        return blamed(
            f"mask {self}", error, extent, "write it with operators or torch's functions, & and | for `and` and `or`"
        )

    def _arguments(self) -> list[Any]:
        return [self.file, self.function]

    def _identity(self) -> str:
        # An edited function is another case; a moved file is the same one.
        return f"custom:{self._source.digest}:{self.function}"

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        if len(arguments) != 2:
            raise cls._misspelt()
        file, name = arguments
        return cls(seq, kv_seq, file, name, read_source(file, name))


@functools.cache  # a worker builds each case several times; a mask's hash leaves out its lengths
def _diagonal_of(mask: Custom, seq: int, kv_seq: int) -> int | None:
    """The first row tells the one candidate. The last rows are searched first, since windows differ there."""
    import numpy as np

    b, h, i, j = np.ix_([0], [0], np.arange(seq), np.arange(kv_seq))
    keys = int(np.count_nonzero(mask.visible(b, h, i[:, :, :1], j) & (j >= 0)))
    diagonal = keys - 1 if keys else mask.position(0)
    step = max(1, _TILE_ELEMENTS // kv_seq)
    tiles = (i[:, :, start : start + step] for start in reversed(range(0, seq, step)))
    return diagonal if all((mask.visible(b, h, rows, j) == (j <= rows + diagonal)).all() for rows in tiles) else None
