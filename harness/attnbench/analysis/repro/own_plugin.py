"""A user's plugin as part of a script: its own text, with plain stand-ins for what it takes from attnbench."""

import ast
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attnbench.errors import InputError
from attnbench.imports import has_own_kernels, imported_by, parsed, read_file, with_neighbours
from attnbench.plan.backends import Backend
from attnbench.problem.case import Case
from attnbench.problem.script import KernelCall, mentions

_STAND_INS = {
    "Case": "object",
    "Mask": "object",
    "Unsupported": "NotImplementedError",
    "note": "lambda **notes: None",
    "dense_mask": "lambda case: case.seen",
}
_FLAGS = ("none", "causal", "causal-top-left")


def plugin_call(backend: Backend, case: Case, options: dict[str, Any], device: str) -> KernelCall:
    path = backend.path
    try:
        syntax = ast.parse(text := importlib.util.decode_source(read_file(path)))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}. Fix that file.") from None
    if "cloudpickle" in backend.source.libraries:
        raise InputError(f"{path.name} holds a pickled function, and no source. Write it as a plugin file.")
    helpers = [parsed(source) for source in _helpers(backend).values()]
    if any("attnbench" in imported_by(helper) for helper in helpers):
        raise InputError(f"a module that {path.name} imports needs attnbench.")
    nodes = [node for module in (syntax, *helpers) for node in ast.walk(module)]
    header = _without_attnbench(text, syntax, backend, device)
    if helpers and not backend.found.package:
        add = "insert(0, " if has_own_kernels(path) else "append("
        header = f"sys.path.{add}{str(path.parent)!r})  # the plugin imports modules from here\n\n{header}"
    if mentions(text, "__file__"):
        header = f"__file__ = {str(path)!r}  # the plugin finds its other files from here\n\n{header}"
    backward = "backward" if case.needs_gradients and backend.source.defines("backward") else None
    if not backend.source.defines("prepare"):
        return KernelCall(header, "", "run", backward)
    has_backward = _returns_backward(nodes)
    arguments = f", **{_literal(options)}" if options else ""
    made = "kernel, kernel_backward" if has_backward else "kernel"
    code = "\n".join([*_case_lines(case, nodes, backend.source.framework), f"{made} = prepare(case{arguments})\n"])
    return KernelCall(header, code, "kernel", "kernel_backward" if has_backward else backward)


def _literal(value: Any) -> str:
    """Unlike `repr`, it writes an infinity or a NaN as an expression."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_literal(one)}' for key, one in value.items())}}}"
    return ast.unparse(ast.Constant(value))


def _helpers(backend: Backend) -> dict[Path, bytes]:
    return {path: source for path, source in with_neighbours(backend.path).items() if path != backend.path}


def _without_attnbench(text: str, syntax: ast.Module, backend: Backend, device: str) -> str:
    """Also drops the block that runs when the file is a program, and makes a package's own imports absolute."""
    stand_ins = _STAND_INS | {"device": f"lambda: {device!r}", "Kernel": "lambda run, backward=None: (run, backward)"}
    if not _returns_backward(list(ast.walk(syntax))):
        stand_ins["Kernel"] = "lambda run: run"

    def stand_in(name: str) -> str:
        if name not in stand_ins:
            raise InputError(f"{backend.path.name} uses attnbench.{name}, which a script does not have.")
        return stand_ins[name]

    def replacement(node: ast.AST) -> str | None:
        match node:
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), _, []):
                return ""
            case ast.Import(names) if [one.name for one in names if "attnbench" in one.name] == ["attnbench"]:
                alias = next(one.asname or one.name for one in names if one.name == "attnbench")
                members = ", ".join(f"{name}={stand_in(name)}" for name in _attributes_of(alias, syntax))
                others = "".join(f"import {ast.unparse(one)}; " for one in names if one.name != "attnbench")
                return f"{others}{alias} = SimpleNamespace({members})  # a stand-in"
            case ast.ImportFrom("attnbench", names, 0):
                return "; ".join(f"{one.asname or one.name} = {stand_in(one.name)}" for one in names) + "  # stand-ins"
            case ast.Import() | ast.ImportFrom() if "attnbench" in imported_by(node):
                raise InputError(f"{backend.path.name} needs attnbench for `{ast.unparse(node)}`.")
            case ast.ImportFrom(module, names, level) if level:
                if not backend.found.package:
                    raise InputError(f"{backend.path.name} is part of a package. Install that, and give its name.")
                absolute = importlib.util.resolve_name("." * level + (module or ""), backend.found.package)
                return ast.unparse(ast.ImportFrom(absolute, names, 0))
        return None

    lines = text.encode().split(b"\n")  # the syntax tree counts columns in bytes
    statements = sorted((node for node in ast.walk(syntax) if isinstance(node, ast.stmt)), key=_start)
    edits: list[tuple[Any, str]] = []
    for node in statements:
        is_dropped = bool(edits) and _start(node) < (edits[-1][0].end_lineno, edits[-1][0].end_col_offset)
        if not is_dropped and (new := replacement(node)) is not None:
            edits.append((node, new))
    for node, new in reversed(edits):
        before, after = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
        new = new.partition("  #")[0] if after.strip() else new
        lines[node.lineno - 1 : node.end_lineno] = [before + (new or "pass" * bool(before)).encode() + after]
    return b"\n".join(lines).decode().strip()


def _start(node: ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _attributes_of(name: str, syntax: ast.Module) -> list[str]:
    attributes = (node for node in ast.walk(syntax) if isinstance(node, ast.Attribute))
    return sorted({node.attr for node in attributes if ast.unparse(node.value) == name})


def _returns_backward(nodes: list[ast.AST]) -> bool:
    """Returns whether `prepare` also returns a backward function. This must be evident from its source."""
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    assignments = [node for node in nodes if isinstance(node, ast.Assign)]

    def answers(node: ast.AST, within: tuple[str, ...]) -> Iterator[bool]:
        match node:
            case ast.Return(value) if value:
                yield from of_value(value, within)
            case ast.FunctionDef() | ast.ClassDef():
                pass
            case _:
                yield from (answer for child in ast.iter_child_nodes(node) for answer in answers(child, within))

    def of_value(value: ast.expr, within: tuple[str, ...]) -> Iterator[bool]:
        match value:
            case ast.IfExp(_, one, other):
                yield from (*of_value(one, within), *of_value(other, within))
            case ast.Call(ast.Name("Kernel") | ast.Attribute(_, "Kernel"), arguments, keywords):
                if len(arguments) > 2 or {one.arg for one in keywords} - {"run", "backward"}:
                    raise InputError("the plugin has a `plan` or a `store`, which a script does not call.")
                yield len(arguments) + len(keywords) > 1
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in functions and name not in within:
                yield from (answer for line in functions[name].body for answer in answers(line, (*within, name)))
            case ast.Name(name) if name not in (*within, *functions):
                values = [one.value for one in assignments if name in map(ast.unparse, one.targets)]
                yield from [answer for one in values for answer in of_value(one, (*within, name))] or [False]
            case _:
                yield isinstance(value, ast.Tuple)

    if len(found := set(of_value(ast.Call(ast.Name("prepare"), [], []), ()))) > 1:
        raise InputError("the plugin's `prepare` returns a backward function for some cases only.")
    return found == {True}


def _case_lines(case: Case, nodes: list[ast.AST], framework: str | None) -> Iterator[str]:
    """Makes `case`, with the attributes that the plugin may read."""
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    names |= {node.id for node in nodes if isinstance(node, ast.Name) and node.id == "dense_mask"}
    names = {name for name in names if name.isidentifier() and not name.startswith("_")}
    called = (node for node in nodes if isinstance(node, ast.Call))
    for call in (one for one in called if any(ast.unparse(argument) == "case" for argument in one.args)):
        if (function := ast.unparse(call.func).rpartition(".")[2]) in ("replace", "asdict", "astuple", "fields"):
            raise InputError(f"the plugin passes its case to `{function}`, which needs attnbench's own class.")
    values = _plain_attributes(case, names - {"mask"})
    if "dense_mask" in names:
        values["seen"] = "jnp.asarray(seen)" if framework == "jax" else "seen"
    if "mask" in names:
        if case.packed and names & {"position", "requests"}:
            raise InputError("the plugin reads its requests from the mask, which a script's mask does not hold.")
        methods = {
            "visible": "staticmethod(visible)",
            "position": f"lambda self, i: i + {case.kv_seq - case.seq}",
            "same_as": f"lambda self, name: name in (self, *{[flag for flag in _FLAGS if case.mask.same_as(flag)]})",
        }
        members = _plain_attributes(case.mask, names - methods.keys())
        members |= {name: code for name, code in methods.items() if name in names}
        yield f'mask_type = type("Mask", (str,), dict({_keywords(members)}))'
        values["mask"] = f"mask_type({str(case.mask)!r})"
    yield f"case = SimpleNamespace({_keywords(values)})"


def _plain_attributes(owner: object, names: set[str]) -> dict[str, str]:
    values = {name: getattr(owner, name) for name in sorted(names) if hasattr(owner, name)}
    return {name: repr(one) for name, one in values.items() if isinstance(one, int | float | str | tuple | None)}


def _keywords(values: dict[str, str]) -> str:
    return ", ".join(f"{name}={code}" for name, code in values.items())
