"""Laying out generated code for a reader."""

import ast
import io
import itertools
import sys
import textwrap
import tokenize
from collections.abc import Iterable

from attnbench.grouping import grouped
from attnbench.imports import imported_by
from attnbench.results.columns import plain_text

WIDTH = 120


def docstring(paragraphs: Iterable[str]) -> str:
    """Whatever the text holds, it stays a string."""
    filled = (textwrap.fill(plain_text(text), WIDTH - 4, break_on_hyphens=False) for text in paragraphs)
    escaped = "\n\n".join(filled).replace("\\", "\\\\").replace('"', '\\"')
    return f'"""{escaped}\n"""'


def quoted_source(source: str) -> str:
    """As it stands, where a raw string can hold it."""
    for quotes in ("'''", '"""'):
        if quotes not in source and source.endswith("\n") and source.replace("\n", "").replace("\t", "").isprintable():
            return f"r{quotes}{source}{quotes}"
    return "(\n" + "".join(f"        {line!r}\n" for line in source.splitlines(keepends=True) or [""]) + "    )"


def import_block(imports: Iterable[ast.stmt]) -> str:
    """Python's own modules first. Libraries keep their order, which can matter."""

    def group(node: ast.stmt) -> int:
        names = imported_by(node)
        return 0 if "__future__" in names else 1 if set(names) <= sys.stdlib_module_names else 2

    blocks = []
    for number, nodes in sorted(grouped(imports, group).items()):
        lines = list(dict.fromkeys(map(ast.unparse, nodes)))
        blocks.append("\n".join(sorted(lines, key=lambda line: (line[0] != "i", line)) if number < 2 else lines))
    return "\n\n".join(blocks)


def statements(body: list[ast.stmt]) -> str:
    texts = [ast.unparse(node) for node in body]
    is_definition = [isinstance(node, ast.FunctionDef | ast.ClassDef) for node in body]
    gaps = ["\n\n\n" if any(pair) else "\n" for pair in itertools.pairwise(is_definition)]
    text = "".join(text + gap for text, gap in itertools.zip_longest(texts, gaps, fillvalue=""))
    tidy = text.replace(":\n\n    def ", ":\n    def ")
    return tidy if ast.dump(ast.parse(tidy)) == ast.dump(ast.parse(text)) else text


def wrapped(script: str) -> str:
    """Long lines are broken inside brackets, at the outermost comma or operator that fits."""
    lines = script.split("\n")
    breaks: dict[int, list[tuple[int, int]]] = {}
    depth = 0
    for token in tokenize.generate_tokens(io.StringIO(script).readline):
        kind = tokenize.tok_name[token.type]
        if kind in ("FSTRING_START", "FSTRING_END"):
            depth += -1000 if kind == "FSTRING_START" else 1000  # never inside one
        elif kind in ("OP", "NAME"):
            depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
            if depth > 0 and token.string in (",", "&", "|", "+", "and", "or"):
                breaks.setdefault(token.end[0] - 1, []).append((token.end[1], depth))
    for number, places in breaks.items():
        lines[number] = _broken(lines[number], places)
    return "\n".join(lines)


def _broken(line: str, places: list[tuple[int, int]]) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    pieces, start = [], 0
    while len(line) - start > (room := WIDTH - (len(indent) if start else 0)):
        fitting = [(depth, -column) for column, depth in places if start + room // 3 < column <= start + room]
        if not fitting:
            break
        end = -min(fitting)[1]
        pieces.append(line[start:end])
        start = end
    pieces.append(line[start:])
    return f"\n{indent}".join([pieces[0], *(piece.lstrip() for piece in pieces[1:])])
