"""Expressions whose value the row decides.

A stop-gradient calls `prepare` for two cases, so a value is a tuple with one entry for each of them.
"""

import ast
from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.masks import Mask
from attnbench.problem.masks.custom import Custom

Values = tuple[Any, ...]
_PURE = (ast.Constant, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Slice, ast.Attribute)


def mark(name: ast.Name, values: Values) -> ast.Name:
    """Record that it stands for the case, or for its mask."""
    vars(name)["known"] = values
    return name


def values_of(node: ast.expr) -> Values | None:
    if not _is_closed(node):
        return None
    marked = {name.id: vars(name)["known"] for name in ast.walk(node) if isinstance(name, ast.Name)}
    try:
        code = compile(ast.unparse(node), "<plugin>", "eval")
        worlds = [dict(zip(marked, world, strict=True)) for world in zip(*marked.values(), strict=True)] or [{}]
        return tuple(eval(code, {"__builtins__": {}}, world) for world in worlds)
    except Exception:  # left in the script, where it raises as it did in the row
        return None


def is_constant(values: Values | None) -> bool:
    return values is not None and _is_immutable(values) and len(set(map(repr, values))) == 1


def is_object(values: Values | None, kind: type | tuple[type, ...] = (Case, Mask)) -> bool:
    return values is not None and all(isinstance(value, kind) for value in values)


def truth(node: ast.expr) -> bool | None:
    values = values_of(node)
    return bool(values[0]) if values and is_constant(values) else None


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is None or type(value) in (bool, int, float, str)


def _is_closed(node: ast.AST) -> bool:
    """Made of literals, operators and the case alone: evaluating it runs nothing of the user's."""
    match node:
        case ast.Name():
            return "known" in vars(node)
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            return False
        case ast.Tuple(ctx=ast.Store() | ast.Del()):
            return False
        case ast.Attribute(attr=name) if name.startswith("_"):
            return False
        case ast.Attribute(owner, "per_batch" | "per_head" | "same_as") if is_object(values_of(owner), Custom):
            return False  # these call the mask's function
        case ast.Call(ast.Attribute(_, "same_as") as method, [argument], []):
            return _is_closed(method) and _is_closed(argument)
        case ast.Compare(left, operators, rest) if any(isinstance(op, ast.Is | ast.IsNot) for op in operators):
            singleton = len(rest) == 1 and ast.unparse(rest[0]) in ("None", "True", "False")
            return singleton and _is_closed(left)
    children = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
    return isinstance(node, _PURE) and all(map(_is_closed, children))
