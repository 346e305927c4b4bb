"""A user's own mask: a Python function of the indices."""

import ast
import functools
import hashlib
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.masks.base import Mask


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Mask):
    """Calls `function(b, h, i, j)` from `file`. The coordinator reads the file; only workers run it."""

    kind = "custom"
    _usage = ":FILE.py:FUNCTION"

    file: str
    function: str

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return self._rule(b, h, i, j)

    @property
    def per_batch(self) -> bool:
        return self._varies_along(0)

    @property
    def per_head(self) -> bool:
        return self._varies_along(1)

    @functools.cached_property
    def _rule(self) -> Callable[..., Any]:
        return _namespace(self.file)[self.function]

    def _varies_along(self, axis: int) -> bool:
        import numpy as np

        indices = np.ix_(*[np.arange(2)] * 4)
        return np.broadcast_shapes(np.shape(self.visible(*indices)), (1, 1, 1, 1))[axis] > 1

    def _identity(self) -> str:
        # An edited function is another case; a moved file is the same one.
        return f"custom:{hashlib.sha256(ast.unparse(_syntax(self.file)).encode()).hexdigest()}:{self.function}"

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        if len(arguments) != 2:
            raise cls._misspelt()
        file, name = arguments
        functions = {node.name: node for node in _syntax(file).body if isinstance(node, ast.FunctionDef)}
        if name not in functions:
            raise unknown("function", name, functions)
        if len(functions[name].args.args) - len(functions[name].args.defaults) != 4:
            raise InputError(f"define it as {name}(b, h, i, j).")
        return cls(seq, kv_seq, file, name)


@functools.cache
def _namespace(file: str) -> dict[str, Any]:
    return runpy.run_path(file)


def _syntax(file: str) -> ast.Module:
    try:
        return ast.parse(Path(file).read_bytes(), file)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}.") from None
