"""Dropping what nothing uses, if that can have no effect."""

import ast
import builtins
import sys

from attnbench.analysis.repro.source.bundle import HARNESS, meanings
from attnbench.analysis.repro.source.syntax import assigned_name, bindings, blocks, contains, has_no_effect, reads
from attnbench.analysis.repro.source.values import values_of

_TYPE_SOURCES = ("typing", "collections.abc")


def strip_annotations(module: ast.Module) -> None:
    """Those for a type checker. One that names a library's type, or stands under a decorator, may be read by it."""
    imported = {name: meaning for node in module.body for name, meaning in meanings(node, "").items()}
    plain = {HARNESS, *vars(builtins), *(name for name, what in imported.items() if what.startswith(_TYPE_SOURCES))}

    def needed(annotation: ast.expr | None) -> ast.expr | None:
        return annotation if annotation and reads(annotation).keys() - plain else None

    def strip(block: list[ast.stmt]) -> None:
        for place, node in enumerate(block):
            if isinstance(node, ast.FunctionDef) and not node.decorator_list:
                node.returns = needed(node.returns)
                for parameter in ast.walk(node.args):
                    if isinstance(parameter, ast.arg):
                        parameter.annotation = needed(parameter.annotation)
                strip(node.body)
            elif isinstance(node, ast.AnnAssign) and not needed(node.annotation):
                block[place] = ast.Assign([node.target], node.value, lineno=1) if node.value else ast.Pass()

    strip(module.body)


def prune(module: ast.Module, kept: set[str], once_used: set[str]) -> None:
    for function in module.body:
        if isinstance(function, ast.FunctionDef) and not function.decorator_list:
            _prune_variables(function)
    used = reads(module).keys() | kept
    module.body = [node for node in module.body if not _is_dead(node, used, once_used)]


def _prune_variables(function: ast.FunctionDef) -> None:
    if contains(function, ast.ClassDef, ast.Global, ast.Nonlocal):
        return
    used = reads(function)
    for block in blocks(function):
        block[:] = [node for node in block if not _is_dead(node, set(used), set())]


def _is_dead(node: ast.stmt, used: set[str], once_used: set[str]) -> bool:
    """What was never used may be there for its effect, or may be the very fault."""
    if isinstance(node, ast.FunctionDef):
        return node.name not in used and not node.decorator_list
    if isinstance(node, ast.Assign) and (name := assigned_name(node)) and name not in used:
        harmless = name in once_used or not (reads(node.value) or contains(node.value, ast.BinOp, ast.Subscript))
        return values_of(node.value) is not None or (harmless and has_no_effect(node.value))
    return False


def prune_imports(module: ast.Module, framework: str, once_used: set[str]) -> None:
    """Importing a library can register operators, so only a framework's and Python's own modules go."""
    used = reads(module)
    seen: set[str] = set()
    for node in list(module.body):
        if not isinstance(node, ast.Import | ast.ImportFrom) or getattr(node, "module", "") == "__future__":
            continue
        wanted = []
        for alias in node.names:
            name = min(bindings(alias))
            origin = getattr(node, "module", None) or alias.name
            package, spelling = origin.partition(".")[0], f"{origin} {alias.name} {name}"
            may_go = name in once_used and package in (*sys.stdlib_module_names, framework)
            if spelling not in seen and (used[name] or not may_go):
                wanted.append(alias)
            seen.add(spelling)
        node.names = wanted
        if not wanted:
            module.body.remove(node)
