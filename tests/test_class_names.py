"""One name has one meaning throughout the package."""

import ast

from attnbench.grouping import grouped
from support import ROOT


def test_each_class_has_a_name_of_its_own():
    classes = [
        (node.name, f"{path.relative_to(ROOT)}:{node.lineno}")
        for path in (*ROOT.glob("harness/**/*.py"), *ROOT.glob("backends/**/*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]
    by_name = grouped(classes, lambda entry: entry[0].lstrip("_"))
    assert "Case" in by_name
    assert [place for same in by_name.values() if len(same) > 1 for place in same] == []
