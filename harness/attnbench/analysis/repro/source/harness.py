"""Taking `attnbench` out of a plugin."""

import ast

from attnbench.analysis.repro.source.bundle import HARNESS
from attnbench.analysis.repro.source.syntax import (
    Unsure,
    bindings,
    blocks,
    contains,
    has_no_effect,
    literal,
    load,
    reads,
    rewrite,
)
from attnbench.analysis.repro.source.values import is_object, values_of
from attnbench.problem.case import Case
from attnbench.problem.masks import Mask

CASE_HELPERS = ("dense_mask", "alibi_bias")
_CATCHERS = ("Unsupported", "Exception", "RuntimeError", "NotImplementedError")
STAND_INS = (*CASE_HELPERS, "Case", "Mask", "Unsupported", "device", "note", "split_at_stop_gradient")


def strip_split(module: ast.Module, case: Case, layout: str) -> bool:
    """Whether the script must make the two calls that the decorator made."""
    split = False
    for function in ast.walk(module):
        match function:
            case ast.FunctionDef(
                decorator_list=[
                    ast.Call(ast.Attribute(ast.Name("attnbench"), "split_at_stop_gradient"), [given], []),
                    *rest,
                ]
            ):
                usual = function.name == "prepare" and ast.unparse(given) in ("LAYOUT", repr(layout))
                if not case.stop_gradient or (usual and not reads(module)["prepare"]):
                    function.decorator_list, split = rest, case.stop_gradient
    return split


def answer_calls(module: ast.Module, device: str, accepted: bool) -> None:
    """`accepted`: the row shows that this very code did not refuse the case, so no reason need be worked out."""
    rewrite(module, lambda node: literal(device) if ast.unparse(node) == f"{HARNESS}.device()" else None)
    handlers = (node for node in ast.walk(module) if isinstance(node, ast.ExceptHandler))
    caught = any(not node.type or any(word in ast.unparse(node.type) for word in _CATCHERS) for node in handlers)
    for block in blocks(module):
        block[:] = [statement for statement in block if not _is_note(statement)]
        for statement in block:
            match statement:
                case ast.Raise(ast.Call(ast.Attribute(ast.Name("attnbench"), "Unsupported")) as call) if not caught:
                    call.func = load("NotImplementedError")
                    if accepted and any(contains(reason, ast.Call) for reason in call.args):
                        call.args = [literal("this case is refused here")]


def _is_note(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("attnbench"), "note"), [], keywords)):
            return all(has_no_effect(keyword.value) for keyword in keywords)
    return False


def use_bare_helpers(module: ast.Module) -> None:
    """`visible(...)` for `case.mask.visible(...)`, and so on, where there is one case."""
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    shadowed = any(bindings(*node.body, getattr(node, "args", node))["visible"] for node in functions)

    def bare(node: ast.expr) -> ast.expr | None:
        match node:
            case ast.Call(ast.Attribute(ast.Name("attnbench"), name), [case], []) if name in CASE_HELPERS:
                return ast.Call(node.func, [], []) if is_object(values_of(case), Case) else None
            case ast.Attribute(mask, "visible", ast.Load()) if is_object(values_of(mask), Mask) and not shadowed:
                return load("visible")
            case ast.Call(ast.Attribute(mask, "position"), [query], []) if is_object(known := values_of(mask), Mask):
                offset = known[0].position(0) if known else 0
                return ast.BinOp(query, ast.Add(), literal(offset)) if offset else query
        return None

    rewrite(module, bare)


def name_stand_ins(module: ast.Module) -> set[str]:
    """From `attnbench.name` to `name`. Returns the names that the script must define."""
    names: set[str] = set()
    bound = bindings(module)

    def bare(node: ast.expr) -> ast.expr | None:
        match node:
            case ast.Attribute(ast.Name("attnbench"), name, ast.Load()) if name in STAND_INS and not bound[name]:
                names.add(name)
                return load(name)
        return None

    rewrite(module, bare)
    if reads(module)[HARNESS]:
        raise Unsure("it uses attnbench in an unusual way, or has a name of its own for one of its helpers")
    return names
