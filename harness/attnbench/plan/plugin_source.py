"""Reads a plugin's declarations from its source text, because running it would import a framework."""

import ast
import collections
import contextlib
import functools
import hashlib
import importlib.util
import re
import symtable
import sys
from pathlib import Path
from typing import Any

from attnbench import kit
from attnbench.errors import InputError
from attnbench.imports import modules_beside, parsed, python_files, read_file, sorted_imports, with_neighbours
from attnbench.plan.environments.dependencies import read_dependencies
from attnbench.plan.environments.environment import Environment
from attnbench.plan.native_files import native_files
from attnbench.plan.own_code import own_code

_USES_KIT = re.compile(rb"attnbench\.kit\b|from attnbench import .*\bkit\b")
_MUTATORS = ("append", "extend", "insert", "add", "update", "setdefault", "remove", "discard", "pop", "clear")


class PluginSource:
    def __init__(self, path: Path, package_root: Path | None = None, environment: Environment | None = None) -> None:
        self.path, self._package_root, self._environment = path, package_root, environment or Environment()
        self._bytes = read_file(path)

    @functools.cached_property
    def _syntax(self) -> ast.Module:
        return parsed(self._bytes)

    @functools.cached_property
    def _change_counts(self) -> collections.Counter[str | None]:
        return collections.Counter(map(_changed_name, ast.walk(self._syntax)))

    @functools.cached_property
    def digest(self) -> str:
        return "p" + hashlib.sha256(b"\0".join([self._bytes, *self.companions])).hexdigest()[:12]

    @functools.cached_property
    def companions(self) -> list[bytes]:
        """The other files of its code. Unlike its own, they may be read long after it has loaded."""
        native = native_files(self._modules | self._packaged)
        sources = [*list(self._modules.values())[1:], *self._packaged.values(), *native.values()]
        if self._uses_kit:  # it does part of the timed work
            sources += map(read_file, python_files(Path(kit.__file__).parent))
        return sources + [digest for file, digest in self.own_libraries.items() if file not in native]

    @functools.cached_property
    def own_libraries(self) -> dict[Path, bytes]:
        """A digest of each file of the user's that it reaches, beyond the Python files that lie beside it."""
        checkouts = []
        with contextlib.suppress(InputError):  # that is reported when its environment is chosen
            checkouts = read_dependencies(self.text, self.path).overridden(self._environment.requires).checkouts
        return own_code([*self._modules, *self._packaged], self._environment.search_path(checkouts))

    @property
    def libraries(self) -> list[str]:
        own = {other.stem for other in self._modules if other != self.path}
        imported = {name for source in self._modules.values() for name in sorted_imports(source)}
        imported |= {"numpy"} if self._uses_kit else set()
        return sorted(imported - own - sys.stdlib_module_names)

    @property
    def _uses_kit(self) -> bool:
        return any(map(_USES_KIT.search, (self._modules | self._packaged).values()))

    @functools.cached_property
    def _neighbours(self) -> dict[Path, bytes]:
        beside = {} if self._package_root or not self._bytes else with_neighbours(self.path)
        return beside | {self.path: self._bytes}

    @functools.cached_property
    def _modules(self) -> dict[Path, bytes]:
        """The plugin, then the single-file modules beside it that it imports."""
        return modules_beside(self.path, self._neighbours)

    @functools.cached_property
    def _packaged(self) -> dict[Path, bytes]:
        """The files of its own package, or else of the packages beside it that it imports."""
        if self._package_root:
            return {file: read_file(file) for file in python_files(self._package_root)}
        return {file: self._neighbours[file] for file in sorted(self._neighbours.keys() - self._modules.keys())}

    @property
    def text(self) -> str:
        try:
            return importlib.util.decode_source(self._bytes)
        except (SyntaxError, UnicodeDecodeError):  # the worker reports that, with its line
            return ""

    @property
    def description(self) -> str:
        return (ast.get_docstring(self._syntax) or "").partition("\n")[0]

    def declared(self, name: str) -> Any:
        """A module-level constant, if it is written as a literal and nothing else sets or changes it."""
        if self._change_counts[name] != 1:
            return None
        for node in self._syntax.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for target, value in (pair for each in targets for pair in _assigned(each, node.value)):
                    if isinstance(target, ast.Name) and target.id == name:
                        with contextlib.suppress(ValueError, TypeError):
                            return ast.literal_eval(value)
        return None

    @property
    def framework(self) -> str | None:
        """Returns FRAMEWORK, or None if it is not a string. The worker then reports the error."""
        return found if isinstance(found := self.declared("FRAMEWORK"), str) else None

    def defines(self, name: str) -> bool:
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            symbols = symtable.symtable(self.text, self.path.stem, "exec").get_symbols()
            return any(symbol.get_name() == name and symbol.is_local() for symbol in symbols)
        return False

    @functools.cached_property
    def options(self) -> dict[str, tuple[Any, ...] | None] | None:
        """The options of `prepare`, with their values where a Literal lists them. None if the source does not tell."""
        functions = {node.name: node.args for node in self._syntax.body if isinstance(node, ast.FunctionDef)}
        if "prepare" not in functions:
            return None if not self._syntax.body or self.defines("prepare") or "import *" in self.text else {}
        signature = functions["prepare"]
        named = [*signature.posonlyargs, *signature.args][1:] + signature.kwonlyargs
        return None if signature.kwarg else {argument.arg: _listed(argument.annotation) for argument in named}


def _assigned(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    match target, value:
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            return list(zip(targets, values, strict=True))
    return [(target, value)]


def _changed_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(target, ast.Store() | ast.Del()) | ast.Subscript(ast.Name(target), _, ast.Store() | ast.Del()):
            return target
        case ast.Attribute(ast.Name(target), method) if method in _MUTATORS:
            return target
        case ast.alias(imported, alias):
            return alias or imported
    return None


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
