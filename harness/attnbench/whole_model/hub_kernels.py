"""Keeps transformers from downloading kernels from the Hugging Face hub and running them, unless the user names one."""

import os
import re
import sys

NOT_NAMED = (
    "transformers would download a kernel from the hub for this model, and attnbench runs such code only when you "
    "name it. Add it with --implementation, as in kernels-community/vllm-flash-attn3"
)
_CHECK = "is_kernels_available"


def is_hub_kernel(implementation: str) -> bool:
    """Returns whether it is written as transformers takes one: OWNER/NAME, then optionally @REVISION and :FUNCTION."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?(:\w+)?", implementation))


def forbid_hub_kernels() -> None:
    """Makes transformers behave as if the package `kernels`, through which it gets all of them, were not installed.

    Its own switch, USE_HUB_KERNELS=NO, is not enough alone: `flash_attention_2` still falls back to the hub under it.
    """
    os.environ["USE_HUB_KERNELS"] = "NO"
    import transformers.utils  # noqa: F401 (the modules that are imported later take the function from here)

    for name, module in list(sys.modules.items()):
        if name.startswith("transformers.") and _CHECK in getattr(module, "__dict__", ()):
            setattr(module, _CHECK, lambda *_, **__: False)
