"""Carrying known values into functions, and on through their variables."""

import ast
import copy

from attnbench.analysis.repro.source.folding import return_directly
from attnbench.analysis.repro.source.syntax import (
    assigned_name,
    assignment,
    bindings,
    calls_of,
    contains,
    literal,
    reads,
    rewrite,
)
from attnbench.analysis.repro.source.values import Values, is_constant, is_object, mark, values_of


def propagate(module: ast.Module) -> None:
    """Only through functions whose every call is in sight. A decorator may read the source, as Triton's does."""
    for function in [node for node in module.body if isinstance(node, ast.FunctionDef) and not node.decorator_list]:
        calls = calls_of(module, function.name)
        if calls and len(calls) == reads(module)[function.name] and bindings(module)[function.name] == 1:
            _bind_parameters(function, calls)
            _bind_variables(function)
            return_directly(function)
            _inline(function, calls, module)


def _bind_parameters(function: ast.FunctionDef, calls: list[ast.Call]) -> None:
    for parameter in [*function.args.args, *function.args.kwonlyargs]:
        name = parameter.arg
        given = [found[name] for call in calls if (found := _arguments(function.args, call))]
        if len(given) < len(calls):
            return
        values = [values_of(argument) for argument in given]
        if not (first := values[0]) or None in values:
            continue
        if is_constant(tuple(value for each in values for value in each or ())):
            _drop(function.args, parameter, calls)
            function.body.insert(ast.get_docstring(function) is not None, assignment(name, literal(first[0])))
        elif not reads(*function.body)[name] and bindings(function)[name] == 1:
            _drop(function.args, parameter, calls)
        elif all(is_object(each) and each == first for each in values):
            _substitute(function, name, first)


def _arguments(signature: ast.arguments, call: ast.Call) -> dict[str, ast.expr] | None:
    """By parameter. None if that is unclear, or if the call would fail."""
    positional = [parameter.arg for parameter in signature.args]
    names = positional + [parameter.arg for parameter in signature.kwonlyargs]
    spread = any(isinstance(node, ast.Starred) for node in call.args) or any(not word.arg for word in call.keywords)
    if spread or signature.posonlyargs or len(call.args) > len(positional):
        return None
    found = dict(zip(positional, call.args, strict=False))
    for word in call.keywords:
        if word.arg in found or (word.arg not in names and not signature.kwarg):
            return None
        found[str(word.arg)] = word.value
    defaults = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
    defaults |= {
        key.arg: value for key, value in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if value
    }
    return defaults | found if set(names) <= (defaults | found).keys() else None


def _drop(signature: ast.arguments, parameter: ast.arg, calls: list[ast.Call]) -> None:
    if parameter in signature.kwonlyargs:
        place = signature.kwonlyargs.index(parameter)
        del signature.kwonlyargs[place], signature.kw_defaults[place]
    else:
        place = signature.args.index(parameter)
        if (from_end := len(signature.args) - place) <= len(signature.defaults):
            del signature.defaults[-from_end]
        del signature.args[place]
        for call in calls:
            del call.args[place : place + 1]
    for call in calls:
        call.keywords = [word for word in call.keywords if word.arg != parameter.arg]


def _bind_variables(function: ast.FunctionDef) -> None:
    for place, statement in enumerate(function.body):
        if isinstance(statement, ast.Assign) and (name := assigned_name(statement)):
            values = values_of(statement.value)
            if values and (is_constant(values) or is_object(values)) and not reads(*function.body[:place])[name]:
                _substitute(function, name, values)


def _substitute(function: ast.FunctionDef, name: str, values: Values) -> None:
    def known(node: ast.expr) -> ast.expr | None:
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
            return literal(values[0]) if is_constant(values) else mark(node, values)
        return None

    if bindings(function)[name] == 1:
        for statement in function.body:
            rewrite(statement, known)


def _inline(function: ast.FunctionDef, calls: list[ast.Call], module: ast.Module) -> None:
    """A function that is left with no parameters and one `return`."""
    match function.body[ast.get_docstring(function) is not None :]:
        case [ast.Return(ast.expr() as value)] if not bindings(function.args):
            callers = [node for node in module.body if calls_of(node, function.name)]
            unsafe = contains(value, ast.Yield, ast.YieldFrom, ast.NamedExpr) or function in callers
            unsafe |= any(call.args or call.keywords for call in calls) or any(
                getattr(n, "decorator_list", 0) for n in callers
            )
            if (
                not unsafe
                and not reads(value).keys() & bindings(*callers).keys()
                and (len(calls) == 1 or values_of(value))
            ):
                rewrite(module, lambda node: copy.deepcopy(value) if node in calls else None)
