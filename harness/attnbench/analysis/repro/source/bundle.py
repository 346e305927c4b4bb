"""Joining a plugin and the modules beside it into one module, in which the harness is spelt `attnbench.name`."""

import ast
import builtins
from pathlib import Path

from attnbench.analysis.repro.source.files import beside, read_source
from attnbench.analysis.repro.source.syntax import (
    Unsure,
    assigned_name,
    bindings,
    load,
    module_bindings,
    reads,
    rewrite,
)
from attnbench.imports import imported_by

HARNESS = "attnbench"
# With these, code can reach a name without spelling it, or depends on being a file of its own.
_REFLECTION = {
    "eval", "exec", "globals", "locals", "vars", "dir", "__import__", "__file__", "__doc__", "__spec__", "__package__",
}  # fmt: skip


class Bundle:
    def __init__(self, import_path: list[Path]) -> None:
        self._import_path = import_path
        self.module = ast.Module([], [])
        self._names: dict[Path, set[str]] = {}
        self._meanings: dict[str, str] = {}
        self._builtins_read: set[str] = set()

    def add(self, path: Path, main: Path) -> set[str]:
        """Returns the names that the file defines or imports."""
        if path not in self._names:
            self._names[path] = set()  # a circular import finds nothing
            tree = _parse(path)
            names = set(module_bindings(tree))
            self._builtins_read |= (reads(tree).keys() & vars(builtins).keys()) - names
            for statement in list(tree.body):
                if not self._absorbed(statement, tree, main):
                    self._claim(statement, path, main)
                    self.module.body.append(statement)
            self._names[path] = names
            if clash := self._builtins_read & self._meanings.keys():
                raise Unsure(f"only one of its files redefines {min(clash)}")
        return self._names[path]

    def _absorbed(self, statement: ast.stmt, tree: ast.Module, main: Path) -> bool:
        """Whether it imports the harness or a neighbour, whose names the tree now uses directly."""
        match statement:
            case ast.Import(names=[alias]) if alias.name == HARNESS:
                _respell(tree, alias, load(HARNESS))
            case ast.ImportFrom(module="attnbench", level=0):
                for alias in statement.names:
                    _respell(tree, alias, ast.Attribute(load(HARNESS), alias.name, ast.Load()))
            case ast.ImportFrom(module=str(name), level=0) if file := self._module_beside(main, name):
                offered = self.add(file, main)
                for alias in statement.names:
                    once = module_bindings(self.module)[alias.name] == module_bindings(tree)[alias.name] == 1
                    if alias.asname or alias.name not in offered or not once:
                        raise Unsure(f"it imports {alias.name} under another name, or rebinds it")
            case ast.Import(names=[alias]) if file := self._module_beside(main, alias.name):
                _unqualify(tree, alias, self.add(file, main))
            case _:
                return False
        return True

    def _module_beside(self, main: Path, name: str) -> Path | None:
        found = None if "." in name else beside(main, name, self._import_path)
        return found if found and found.suffix == ".py" else None

    def _claim(self, statement: ast.stmt, path: Path, main: Path) -> None:
        if any(name == HARNESS or beside(main, name, self._import_path) for name in imported_by(statement)):
            raise Unsure("it imports a package beside it, or imports attnbench or a neighbour in an unusual way")
        for name, meaning in meanings(statement, str(path)).items():
            if self._meanings.setdefault(name, meaning) != meaning:
                raise Unsure(f"{name} has two meanings in it")


def meanings(statement: ast.stmt, owner: str) -> dict[str, str]:
    """For each name that it binds: what is imported under that name, or else the owner."""
    match statement:
        case ast.Import():
            return {
                min(bindings(alias)): alias.name if alias.asname else min(bindings(alias)) for alias in statement.names
            }
        case ast.ImportFrom():
            return {min(bindings(alias)): f"{statement.module}.{alias.name}" for alias in statement.names}
        case ast.Assign(value=ast.Constant(value=str(text))) if (name := assigned_name(statement)) in (
            "FRAMEWORK",
            "LAYOUT",
        ):
            return {str(name): text}
    return dict.fromkeys(module_bindings(statement), owner)


def _parse(path: Path) -> ast.Module:
    try:
        tree = ast.parse(read_source(path))
    except (SyntaxError, ValueError):
        raise Unsure(f"{path.name} is not valid Python") from None
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    rewrite(tree, _never_main)
    if found := (_REFLECTION | {"__name__"}) & reads(tree).keys():
        raise Unsure(f"it uses {min(found)}")
    if bindings(tree)["*"]:
        raise Unsure("it imports *")
    return tree


def _never_main(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return ast.Constant(False)
    return None


def _respell(tree: ast.Module, alias: ast.alias, spelling: ast.expr) -> None:
    name, bound = alias.asname or alias.name, bindings(tree)
    if bound[name] > 1 or bound[HARNESS] > 1:
        raise Unsure(f"it rebinds {name}")
    rewrite(tree, lambda node: spelling if isinstance(node, ast.Name) and node.id == name else None)


def _unqualify(tree: ast.Module, alias: ast.alias, offered: set[str]) -> None:
    module, bound = alias.asname or alias.name, bindings(tree)

    def direct(node: ast.expr) -> ast.expr | None:
        match node:
            case ast.Attribute(ast.Name(owner), name, ast.Load()) if owner == module and name in offered - set(bound):
                return load(name)
        return None

    rewrite(tree, direct)
    if reads(tree)[module] or bound[module] > 1:
        raise Unsure(f"it needs {module} as a module")
