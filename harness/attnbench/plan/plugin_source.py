"""What can be learnt from a plugin's text. Running it would import a framework."""

import ast
import contextlib
import functools
import hashlib
import os
import symtable
import sys
from pathlib import Path
from typing import Any

from attnbench.imports import parsed, read_file, sorted_imports, with_imports
from attnbench.places import INSTALL_FOLDERS, is_builtin_backend


class PluginSource:
    def __init__(self, path: Path, package_root: Path | None = None) -> None:
        self.path, self._package_root = path, package_root
        self._stands_alone = path.parent.name in INSTALL_FOLDERS  # its neighbours are libraries
        self._bytes = read_file(path)
        self._syntax = parsed(self._bytes)

    @functools.cached_property
    def sources(self) -> dict[Path, bytes]:
        alone = self._stands_alone or self._package_root
        return {self.path: self._bytes} if alone else with_imports(self.path, read_file, self._sibling)

    def _sibling(self, name: str) -> list[Path]:
        path = self.path.with_name(f"{name}.py")
        return [path] if path.is_file() and not is_builtin_backend(path) else []

    @functools.cached_property
    def digest(self) -> str:
        beside = [] if self._stands_alone else [self.path.with_name(name) for name in self._imported]
        folders = [self._package_root] if self._package_root else beside
        files = [file for folder in folders for file in sorted(folder.rglob("*.py")) if os.access(file, os.R_OK)]
        packaged = [read_file(file) for file in files if file.is_file()]
        return "p" + hashlib.sha256(b"\0".join([*self.sources.values(), *packaged])).hexdigest()[:12]

    @property
    def libraries(self) -> list[str]:
        own = {other.stem for other in self.sources if other != self.path}
        return [name for name in self._imported if name not in sys.stdlib_module_names and name not in own]

    @functools.cached_property
    def _imported(self) -> list[str]:
        return sorted({name for source in self.sources.values() for name in sorted_imports(source)})

    @property
    def text(self) -> str:
        return self._bytes.decode("utf-8-sig", "replace")

    @property
    def description(self) -> str:
        return (ast.get_docstring(self._syntax) or "").partition("\n")[0]

    def declared(self, name: str) -> Any:
        """A module-level constant, if it is written as a literal."""
        for node in self._syntax.body:
            targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
            if any(isinstance(target, ast.Name) and target.id == name for target in targets):
                with contextlib.suppress(ValueError, TypeError, AttributeError):
                    return ast.literal_eval(node.value)  # type: ignore[attr-defined]
        return None

    def defines(self, name: str) -> bool:
        with contextlib.suppress(SyntaxError, ValueError):
            symbols = symtable.symtable(self.text, self.path.stem, "exec").get_symbols()
            return any(symbol.get_name() == name and symbol.is_local() for symbol in symbols)
        return False

    @functools.cached_property
    def options(self) -> dict[str, tuple[Any, ...] | None] | None:
        """The options of `prepare`, with their values where a Literal lists them. None if the source does not tell."""
        functions = {node.name: node.args for node in self._syntax.body if isinstance(node, ast.FunctionDef)}
        if "prepare" not in functions:
            return None if self.defines("prepare") or "import *" in self.text else {}
        signature = functions["prepare"]
        named = [*signature.posonlyargs, *signature.args][1:] + signature.kwonlyargs
        return None if signature.kwarg else {argument.arg: _listed(argument.annotation) for argument in named}


def _listed(annotation: ast.expr | None) -> tuple[Any, ...] | None:
    if isinstance(annotation, ast.BinOp) and ast.unparse(annotation.right) == "None":
        return (*values, None) if (values := _listed(annotation.left)) else None
    if isinstance(annotation, ast.Name) and annotation.id == "bool":
        return (True, False)
    if isinstance(annotation, ast.Subscript) and ast.unparse(annotation.value).endswith("Literal"):
        with contextlib.suppress(ValueError):
            literal = ast.literal_eval(annotation.slice)
            return literal if isinstance(literal, tuple) else (literal,)
    return None
