"""What the coordinator knows of a backend. It only reads the plugin: running it would import a framework."""

import ast
import contextlib
import fnmatch
import hashlib
import os
import shutil
import symtable
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.planning.builtin import builtin_backends


@dataclass(eq=False)
class Backend:
    path: Path
    python: str = sys.executable
    import_path: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.name = self.path.stem
        sources = _with_siblings(self.path)
        self._syntax = _parse(sources[self.path])
        imported = {name for source in sources.values() for name in _imports(_parse(source))}
        packages = [folder for name in sorted(imported) if (folder := self.path.with_name(name)).is_dir()]
        packaged = [_read(file) for folder in packages for file in sorted(folder.rglob("*.py"))]
        self.digest = "p" + hashlib.sha256(b"\0".join([*sources.values(), *packaged])).hexdigest()[:12]
        self.libraries = sorted(
            imported - set(sys.stdlib_module_names) - {path.stem for path in sources if path != self.path}
        )

    @property
    def description(self) -> str:
        return (ast.get_docstring(self._syntax) or "").partition("\n")[0]

    def declared(self, name: str, default: Any = None) -> Any:
        """A module-level constant, if it is written as a literal."""
        for node in self._syntax.body:
            targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
            if any(isinstance(target, ast.Name) and target.id == name for target in targets):
                with contextlib.suppress(ValueError, TypeError, AttributeError):
                    return ast.literal_eval(node.value)  # type: ignore[attr-defined]
        return default

    @property
    def is_bare(self) -> bool:
        """It has no `prepare`, and so cannot know the mask."""
        with contextlib.suppress(SyntaxError):
            names = symtable.symtable(ast.unparse(self._syntax), self.name, "exec").get_symbols()
            return not any(name.get_name() == "prepare" and name.is_local() for name in names)
        return True

    @property
    def devices(self) -> list[str]:
        """Empty for all."""
        return self._names("DEVICES")

    def runs_on(self, device_kind: str) -> bool:
        return not self.devices or device_kind in self.devices

    def emulates(self, device_kind: str) -> bool:
        return device_kind in self._names("EMULATED_ON")

    def _names(self, constant: str) -> list[str]:
        value = self.declared(constant) or ()
        return [str(name).lower() for name in (value if isinstance(value, tuple | list | set) else [value])]

    @property
    def options(self) -> dict[str, tuple[Any, ...] | None] | None:
        """The options of `prepare`, with their values where a Literal lists them. None if the source does not tell."""
        functions = {node.name: node.args for node in self._syntax.body if isinstance(node, ast.FunctionDef)}
        if "prepare" not in functions:
            return {} if "run" in functions else None
        signature = functions["prepare"]
        named = [*signature.posonlyargs, *signature.args][1:] + signature.kwonlyargs
        return None if signature.kwarg else {argument.arg: _listed(argument.annotation) for argument in named}

    def use_python(self, spelling: str) -> None:
        if not (found := shutil.which(os.path.expanduser(spelling))):  # noqa: PTH111
            raise InputError(f"{spelling!r} is not an interpreter. Give the path of a python executable.")
        self.python = str(Path(found).absolute())  # not resolved: a virtual environment's python is a link

    def use_import_path(self, spelling: str) -> None:
        for folder in spelling.split(os.pathsep):
            if not folder or not Path(folder).expanduser().exists():
                raise InputError(f"there is no folder {folder!r}. Give the folder that holds the package.")
            self.import_path.append(str(Path(folder).expanduser().absolute()))


def select_backends(selectors: Iterable[str]) -> list[Backend]:
    """Names, globs over the built-in names, and plugin files."""
    found: dict[str, Path] = {}
    for selector in selectors:
        for path in _matches(selector):
            if found.setdefault(path.stem, path) != path:
                raise InputError(f"{found[path.stem]} and {path} would both be named {path.stem}. Rename one.")
    return [Backend(path) for path in found.values()]


def is_file(selector: str) -> bool:
    return selector.endswith(".py") or os.sep in selector


def _matches(selector: str) -> list[Path]:
    if is_file(selector):
        path = Path(selector).expanduser()
        if path.suffix != ".py" or not path.is_file():
            raise InputError(f"there is no plugin file {selector}. Give the path of a .py file.")
        return [path.absolute()]
    builtins = builtin_backends()
    if not (names := fnmatch.filter(builtins, selector)):
        raise unknown("backend", selector, builtins)
    return [builtins[name] for name in names]


def _with_siblings(plugin: Path) -> dict[Path, bytes]:
    """The plugin's source, and that of the modules beside it which it imports."""
    sources: dict[Path, bytes] = {}
    pending = [plugin]
    while pending:
        if (path := pending.pop()) not in sources:
            sources[path] = _read(path)
            siblings = (plugin.with_name(f"{name}.py") for name in _imports(_parse(sources[path])))
            pending += [sibling for sibling in siblings if sibling.is_file()]
    return sources


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def _parse(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # the worker reports it, in this backend's own rows
        return ast.Module([], [])


def _imports(syntax: ast.Module) -> list[str]:
    names = []
    for node in ast.walk(syntax):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return sorted({name.partition(".")[0] for name in names})


def _listed(annotation: ast.expr | None) -> tuple[Any, ...] | None:
    if isinstance(annotation, ast.Name) and annotation.id == "bool":
        return (True, False)
    if isinstance(annotation, ast.Subscript) and ast.unparse(annotation.value).endswith("Literal"):
        with contextlib.suppress(ValueError):
            values = ast.literal_eval(annotation.slice)
            return values if isinstance(values, tuple) else (values,)
    return None
