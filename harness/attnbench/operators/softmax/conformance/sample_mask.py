"""The suite's custom mask. It differs by batch element and by head, and has holes that no tile boundary follows."""

from typing import Any


def stripes(b: Any, h: Any, i: Any, j: Any) -> Any:
    return (i + j + b + h) % 3 > 0
