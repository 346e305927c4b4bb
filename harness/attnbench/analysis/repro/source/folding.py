"""Working out what is known, and dropping the branches that are not taken."""

import ast
import copy
import itertools

from attnbench.analysis.repro.source.syntax import (
    assigned_name,
    assignment,
    bindings,
    blocks,
    contains,
    is_name,
    literal,
    reads,
    rewrite,
)
from attnbench.analysis.repro.source.values import is_constant, truth, values_of

_CHANGE_A_FUNCTION = (ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal)  # even where they never run


def fold(module: ast.Module) -> None:
    if not bindings(module)["getattr"]:
        rewrite(module, _plain_attribute)
    rewrite(module, _folded)
    for block in blocks(module):
        block[:] = _reachable([simpler for statement in block for simpler in _simplified(statement)])


def fold_tables(module: ast.Module) -> None:
    """Look-ups in a module's dictionary of imported names, if it is only ever looked up."""
    bound = bindings(module)
    imported = bindings(*(node for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)))
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Dict(keys, items)) if bound[name] == 1:
                dotted = all(all(map(is_name, ast.unparse(item).split("."))) for item in items)
                fixed = all(bound[root] == imported[root] for root in reads(*items))
                if dotted and fixed and all(isinstance(key, ast.Constant) for key in keys):
                    _look_up(module, name, {getattr(k, "value", None): v for k, v in zip(keys, items, strict=True)})


def _look_up(module: ast.Module, name: str, table: dict[object, ast.expr]) -> None:
    def found(node: ast.AST) -> ast.expr | None:
        match node:
            case ast.Subscript(ast.Name(owner), ast.Constant(key), ast.Load()) if owner == name:
                return copy.deepcopy(table.get(key))
            case ast.Compare(ast.Constant(key), [ast.In()], [ast.Name(owner)]) if owner == name:
                return ast.Constant(key in table)
        return None

    if sum(found(node) is not None for node in ast.walk(module)) == reads(module)[name]:
        rewrite(module, found)


def _plain_attribute(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name))], []) if is_name(name) and name[0] != "_":
            return None if isinstance(owner, ast.Starred) else ast.Attribute(owner, name, ast.Load())
    return None


def _folded(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Constant():
            return None
        case ast.IfExp(test, yes, no) if (taken := truth(test)) is not None:
            return yes if taken else no
        case ast.BoolOp(operator, operands):
            decisive = isinstance(operator, ast.Or)
            kept = [operand for operand in operands[:-1] if truth(operand) is not (not decisive)] + operands[-1:]
            end = next((n + 1 for n, operand in enumerate(kept) if truth(operand) is decisive), len(kept))
            return ast.BoolOp(operator, kept[:end]) if end > 1 else kept[0]
        case ast.Call():
            node.keywords = [plain for keyword in node.keywords for plain in _spelt_out(keyword, node)]
    values = values_of(node)
    return literal(values[0]) if values and is_constant(values) else None


def _spelt_out(keyword: ast.keyword, call: ast.Call) -> list[ast.keyword]:
    match keyword:
        case ast.keyword(None, ast.Dict(keys, items)):
            names = [key.value if isinstance(key, ast.Constant) else None for key in keys]
            fresh = len(set(names) - {other.arg for other in call.keywords}) == len(names)
            if fresh and all(map(is_name, names)):
                return [ast.keyword(str(name), item) for name, item in zip(names, items, strict=True)]
    return [keyword]


def _simplified(statement: ast.stmt) -> list[ast.stmt]:
    match statement:
        case ast.If(test, yes, no) if (taken := truth(test)) is not None:
            if not contains(statement, *_CHANGE_A_FUNCTION):
                return yes if taken else no
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)) if len(targets) == len(items):
            names = [target.id for target in targets if isinstance(target, ast.Name)]
            independent = len(names) == len(items) and not reads(*items).keys() & set(names)
            if independent and not contains(statement, ast.Starred) and any(map(values_of, items)):
                return [assignment(name, item) for name, item in zip(names, items, strict=True)]
        case ast.Assign(targets, value) if len(targets) > 1 and is_constant(values_of(value)):
            return [ast.Assign([target], copy.deepcopy(value), lineno=1) for target in targets]
        case ast.Pass():
            return []
    return [statement]


def _reachable(block: list[ast.stmt]) -> list[ast.stmt]:
    end = next((n + 1 for n, node in enumerate(block) if isinstance(node, ast.Return | ast.Raise)), len(block))
    return block if any(contains(node, *_CHANGE_A_FUNCTION) for node in block[end:]) else block[:end]


def return_directly(function: ast.FunctionDef) -> None:
    """From `x = ...; return x`."""
    for first, second in itertools.pairwise(function.body[-2:]):
        name = assigned_name(first)
        if name and ast.unparse(second) == f"return {name}" and reads(function)[name] == bindings(function)[name] == 1:
            function.body[-2:] = [ast.Return(getattr(first, "value", None))]
