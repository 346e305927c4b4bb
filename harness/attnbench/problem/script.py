"""What an operator is told when it writes the steps of a script for `attnbench repro`."""

import ast
from dataclasses import dataclass


@dataclass(frozen=True)
class KernelCall:
    header: str  # what stands before the inputs: imports, or the user's plugin
    code: str  # what stands after them, and makes the functions below
    forward: str = "attention"
    backward: str | None = None  # unless the framework derives the gradients


@dataclass(frozen=True)
class WrongValues:
    """What the check found in a row that is `wrong`."""

    input_set: str
    outputs: list[str]  # those that are past the limit
    error: float
    limit: float


@dataclass(frozen=True)
class ScriptOrder:
    call: KernelCall
    framework: str
    layout: str
    device: str
    seed: int
    calls_in_a_loop: int
    wrong: WrongValues | None
    accepted_error: float  # of a row that passed, which a lossy kernel's script must allow too


def mentions(code: str, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(ast.parse(code)))
