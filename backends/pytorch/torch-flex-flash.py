"""FlexAttention's flash backend: Inductor compiles the mask and the score_mod into FlashAttention 4."""

# /// script
# dependencies = ["torch>=2.11", "flash-attn-4[cu13]>=4.0.0b36"]
# tool.attnbench.tested = ["flash-attn-4==4.0.0b36", "nvidia-cutlass-dsl==4.7.1", "apache-tvm-ffi==0.1.16"]
# ///

from typing import Any

import flash_attn.cute  # noqa: F401  # Inductor would miss it only after compiling
import torch

import attnbench
from _flex import flex
from _flex_choices import flash_blocks

FRAMEWORK = "torch"
LAYOUT = "BHSD"
DEVICES = ("cuda",)
DEFAULT_FOR = ("score_mod",)
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "sinks",
    "score_mod", "top_k", "top_k_block",
)  # fmt: skip
PLUGIN_LACKS = ("ragged", "paged", "latent")
REFUSALS = ("not supported", "inputs must be float16", "Block sparsity requires", "GQA backward", "NYI")


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Any:
    return flex(case, "default", *flash_blocks(case, torch.cuda.get_device_capability()), {"BACKEND": "FLASH"})
