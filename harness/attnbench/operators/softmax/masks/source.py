"""What the coordinator can tell of the file of a mask or a score_mod, without running it."""

import ast
import functools
import hashlib
import symtable
from dataclasses import dataclass
from pathlib import Path

from attnbench.errors import InputError, unknown
from attnbench.imports import imported_by, parsed, with_neighbours

INDICES = ("b", "h", "i", "j")


@dataclass(frozen=True)
class MaskSource:
    """What is known about a mask's file and the local modules that it imports."""

    digest: str
    imports_torch: bool  # whenever it is run


def read_source(file: str, name: str, parameters: tuple[str, ...] = INDICES) -> MaskSource:
    main = Path(file)
    sources = with_neighbours(main)
    try:
        _require_function(sources[main], name, parameters)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}.") from None
    each = [_examined(source) for source in sources.values()]
    return MaskSource("+".join(one.digest for one in each), any(one.imports_torch for one in each))


def how_to_define(name: str, parameters: tuple[str, ...] = INDICES) -> str:
    remedy = f"If it makes such functions, add `mine = {name}(...)` to the file, and name `mine`."
    return f"define it as {name}({', '.join(parameters)}). {remedy}"


@functools.cache
def _require_function(source: bytes, name: str, parameters: tuple[str, ...]) -> None:
    syntax = ast.parse(source, "the file")
    nodes = list(ast.walk(syntax))
    symbols = symtable.symtable(ast.unparse(syntax), "the file", "exec").get_symbols()
    names = [each.get_name() for each in symbols if each.is_local() or each.is_declared_global()]
    if name not in names and not any(isinstance(node, ast.alias) and node.name == "*" for node in nodes):
        raise unknown("function", name, names)
    if any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) for node in nodes):
        return  # only running it tells what it is
    match [node for node in syntax.body if isinstance(node, ast.FunctionDef) and node.name == name]:
        case [*_, ast.FunctionDef(args=ast.arguments(vararg=None) as given, decorator_list=[])]:
            count = len(given.posonlyargs + given.args)
            if not count - len(given.defaults) <= len(parameters) <= count:
                raise InputError(how_to_define(name, parameters))


@functools.cache
def _examined(source: bytes) -> MaskSource:
    syntax = parsed(source)
    imports = [node for node in syntax.body if isinstance(node, ast.Import | ast.ImportFrom)]
    return MaskSource(
        hashlib.sha256(ast.unparse(syntax).encode()).hexdigest(),
        any("torch" in imported_by(node) for node in imports),
    )
