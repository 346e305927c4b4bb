"""Questions about a syntax tree. They ignore scopes, and so err towards leaving code alone."""

import ast
import collections
import keyword
import math
from collections.abc import Callable, Iterator
from typing import Any


class Unsure(Exception):
    """The source cannot safely be shortened. The script then carries it whole."""


def bindings(*trees: ast.AST) -> collections.Counter[str]:
    """How often each name is bound, in any scope. `global` and `nonlocal` count too."""
    return collections.Counter(name for tree in trees for node in ast.walk(tree) for name in _bound_by(node))


def module_bindings(tree: ast.AST) -> collections.Counter[str]:
    found = collections.Counter(_bound_by(tree))
    if isinstance(tree, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        found.update(name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names)
    elif not isinstance(tree, ast.comprehension):
        for child in ast.iter_child_nodes(tree):
            found += module_bindings(child)
    return found


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return [node.id]
        case ast.arg():
            return [node.arg]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
        case ast.Global() | ast.Nonlocal():
            return node.names
    name = getattr(node, "name", None) or getattr(node, "rest", None)  # definitions, `except` and `match`
    return [name] if isinstance(name, str) else []


def reads(*trees: ast.AST) -> collections.Counter[str]:
    """`x += 1` and `del x` need x too."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = [node for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)]
    names += [node.target for node in nodes if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)]
    return collections.Counter(name.id for name in names)


def contains(tree: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(tree))


def has_no_effect(node: ast.expr) -> bool:
    return not contains(node, ast.Call, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await, ast.comprehension)


def assigned_name(node: ast.AST) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return None


def assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=1)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def is_name(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def literal(value: Any) -> ast.expr:
    """Of a JSON value or a tuple."""
    if isinstance(value, dict):
        return ast.Dict([literal(key) for key in value], [literal(item) for item in value.values()])
    if isinstance(value, tuple | list):
        return (ast.Tuple if isinstance(value, tuple) else ast.List)([literal(item) for item in value], ast.Load())
    if isinstance(value, float) and not math.isfinite(value):
        return ast.Call(load("float"), [ast.Constant(str(value))], [])
    return ast.parse(repr(value), mode="eval").body


def rewrite(tree: ast.AST, change: Callable[[ast.expr], ast.expr | None]) -> None:
    """Replace expressions in place, the innermost first. `change` returns None to keep one."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            self.generic_visit(node)
            return (change(node) if isinstance(node, ast.expr) else None) or node

    Rewriter().generic_visit(tree)


def blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    """Every list of statements, the innermost first."""
    for node in reversed(list(ast.walk(tree))):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list) and block:
                yield block
                if not block and field != "orelse" and not isinstance(node, ast.Module):
                    block.append(ast.Pass())


def calls_of(tree: ast.AST, name: str) -> list[ast.Call]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if isinstance(call.func, ast.Name) and call.func.id == name]
