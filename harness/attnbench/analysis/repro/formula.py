"""A mask's rule as source. Masks use operators alone, so running one on symbols spells it out."""

from __future__ import annotations

import ast
from collections.abc import Callable

from attnbench.analysis.repro.source.syntax import literal, load
from attnbench.problem.masks import Mask

_ARITHMETIC = {
    "add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "floordiv": ast.FloorDiv, "mod": ast.Mod,
    "and": ast.BitAnd, "or": ast.BitOr, "xor": ast.BitXor,
}  # fmt: skip
_COMPARISONS = {"lt": ast.Lt, "le": ast.LtE, "gt": ast.Gt, "ge": ast.GtE, "eq": ast.Eq, "ne": ast.NotEq}


def formula(mask: Mask) -> str:
    """In terms of b, h, i and j."""
    return ast.unparse(_node(mask.visible(*(_Symbol(load(name)) for name in "bhij"))))


class _Symbol:
    def __init__(self, node: ast.expr) -> None:
        self.node = node

    def __invert__(self) -> _Symbol:
        return _Symbol(ast.UnaryOp(ast.Invert(), self.node))


def _node(value: object) -> ast.expr:
    return value.node if isinstance(value, _Symbol) else literal(value)


def _arithmetic(operator: type[ast.operator], reflected: bool) -> Callable[[_Symbol, object], _Symbol]:
    def apply(symbol: _Symbol, other: object) -> _Symbol:
        if operator is ast.Add and isinstance(other, int) and other == 0:
            return symbol
        left, right = (other, symbol) if reflected else (symbol, other)
        return _Symbol(ast.BinOp(_node(left), operator(), _node(right)))

    return apply


def _comparison(operator: type[ast.cmpop]) -> Callable[[_Symbol, object], _Symbol]:
    return lambda symbol, other: _Symbol(ast.Compare(symbol.node, [operator()], [_node(other)]))


for _name, _operator in _ARITHMETIC.items():
    setattr(_Symbol, f"__{_name}__", _arithmetic(_operator, reflected=False))
    setattr(_Symbol, f"__r{_name}__", _arithmetic(_operator, reflected=True))
for _name, _relation in _COMPARISONS.items():
    setattr(_Symbol, f"__{_name}__", _comparison(_relation))
