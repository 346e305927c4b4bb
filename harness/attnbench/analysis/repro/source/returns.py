"""Whether `prepare` surely returns one function, and not a pair with a backward one."""

import ast
from collections.abc import Iterator

from attnbench.analysis.repro.source.syntax import assigned_name, bindings

_WRAPPERS = ("torch.compile", "functools.partial", "jax.jit")
_DEEPEST = 8


def is_one_function(node: ast.expr | None, scope: ast.AST, module: ast.Module, depth: int = 0) -> bool:
    if depth > _DEEPEST:
        return False
    match node:
        case ast.Lambda():
            return True
        case ast.IfExp(_, yes, no):
            return all(is_one_function(side, scope, module, depth + 1) for side in (yes, no))
        case ast.Call(function) if ast.unparse(function) in _WRAPPERS:
            return True
        case ast.Call(ast.Name(name)):
            match _definition(name, scope, module):
                case ast.FunctionDef(decorator_list=[]) as called:
                    return all(is_one_function(value, called, module, depth + 1) for value in _returned(called))
        case ast.Name(name):
            match _definition(name, scope, module):
                case ast.FunctionDef():
                    return True
                case ast.Assign(value=value):
                    return is_one_function(value, scope if bindings(scope)[name] else module, module, depth + 1)
    return False


def _definition(name: str, scope: ast.AST, module: ast.Module) -> ast.AST | None:
    home = scope if bindings(scope)[name] else module
    found = [node for node in ast.walk(home) if name in (assigned_name(node), getattr(node, "name", None))]
    return found[0] if len(found) == bindings(home)[name] == 1 else None


def _returned(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef):
            yield from _returned(child)
