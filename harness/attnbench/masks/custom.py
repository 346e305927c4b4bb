"""A user's own mask: a Python function of the indices."""

import ast
import functools
import hashlib
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.imports import neighbour, parsed, python_files, read_file, with_imports
from attnbench.masks.base import Mask


class MaskError(Exception):
    """The user's function is at fault, and not the backend that called it."""


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Mask):
    """Calls `function(b, h, i, j)` from `file`. The coordinator reads the file; only workers run it."""

    kind = "custom"
    _usage = ":FILE.py:FUNCTION"

    file: str
    function: str
    _digest: str

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        try:
            seen = self._rule(b, h, i, j)
        except Exception as error:
            if "out of memory" in str(error):
                raise
            advice = "write it with operators alone, & and | for `and` and `or`"
            raise MaskError(f"mask {self} raised {type(error).__name__}: {error}; {advice}") from error
        if not (isinstance(seen, bool) or str(getattr(seen, "dtype", "")).endswith("bool")):
            raise MaskError(f"mask {self} must return booleans; end it in a comparison")
        return seen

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

    def _arguments(self) -> list[Any]:
        return [self.file, self.function]

    def _identity(self) -> str:
        # An edited function is another case; a moved file is the same one.
        return f"custom:{self._digest}:{self.function}"

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        if len(arguments) != 2:
            raise cls._misspelt()
        file, name = arguments
        syntax, digest = _read(file)
        functions = {node.name: node for node in syntax.body if isinstance(node, ast.FunctionDef)}
        if name not in functions:
            raise unknown("function", name, functions)
        if len(functions[name].args.args) - len(functions[name].args.defaults) != 4:
            raise InputError(f"define it as {name}(b, h, i, j).")
        return cls(seq, kv_seq, file, name, digest)


@functools.cache
def _namespace(file: str) -> dict[str, Any]:
    sys.path.append(str(Path(file).absolute().parent))  # for the modules beside it
    return runpy.run_path(file)


def _read(file: str) -> tuple[ast.Module, str]:
    """Its syntax, and the digests of its code and of the modules beside it that it imports."""
    main = Path(file)
    sources = with_imports(main, read_file, lambda name: python_files(neighbour(main, name)))
    try:
        syntax = _syntax_of(sources[main])
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}.") from None
    return syntax, "+".join(map(_digest_of, sources.values()))


@functools.cache
def _syntax_of(source: bytes) -> ast.Module:
    return ast.parse(source, "the file")


@functools.cache
def _digest_of(source: bytes) -> str:
    return hashlib.sha256(ast.unparse(parsed(source)).encode()).hexdigest()
