"""xformers' memory_efficient_attention, pinned to its flash op."""

# /// script
# dependencies = ["torch", "xformers", "nvidia-cuda-runtime-cu12"]
# tool.attnbench.tested = ["xformers==0.0.35"]
# ///

import sys
from collections.abc import Callable
from typing import Any

import attnbench
from _xformers import attention

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "lse", "stop_gradient", "ragged", "dropout")
PLUGIN_LACKS = ()
REFUSALS = ("is not supported because",)
INSTALL = "pip install xformers==0.0.35 nvidia-cuda-runtime-cu12"


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Callable[..., Any]:
    # xformers has no flash kernel of its own: it imports flash-attn if it can.
    attnbench.note(detail="flash-attn's kernel" if "flash_attn" in sys.modules else "PyTorch's flash kernel")
    return attention(case, "flash")
