"""The library's kernel as an attnbench plugin."""

from collections.abc import Callable
from typing import Any

from tiled_attention import attention

import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
DEVICES = ("cpu",)


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    if case.mask != "none" or case.group > 1:
        raise attnbench.Unsupported("it has no masks and no GQA")
    return attention
