"""The built-in backend that measures each library function that a program may call."""

import re
from collections.abc import Mapping

SDPA = "torch-sdpa"
SDPA_WITH_MASK = "torch-sdpa [mask_tensor=true]"  # for a program that passes a tensor where a flag would do
SDPA_UNFUSED = "torch-sdpa [fused=false]"  # for one whose tensors have shapes that no fused kernel takes
ONLY_BASELINES = (SDPA_WITH_MASK, SDPA_UNFUSED)  # they are advised to nobody
FLEX_ATTENTION = "torch-flex"
FLASH_ATTN = {  # by the module that defines its functions
    "flash_attn.flash_attn_interface": "flash-attn-2",
    "flash_attn_interface": "flash-attn-3",
    "flash_attn.cute.interface": "flash-attn-4",
}
XFORMERS = "xformers"
FLA = "fla"
JAX = {None: "jax-xla", "xla": "jax-xla", "cudnn": "jax-cudnn"}  # by `implementation`
SDPA_KERNELS = {  # each backend's member of `SDPBackend`
    "torch-sdpa-flash": "FLASH_ATTENTION",
    "torch-sdpa-efficient": "EFFICIENT_ATTENTION",
    "torch-sdpa-cudnn": "CUDNN_ATTENTION",
    "torch-sdpa-math": "MATH",
}
OF_SDPA = (SDPA, SDPA_WITH_MASK, *SDPA_KERNELS)


def program_backend_of(calls: Mapping[str, float]) -> str | None:
    """Spells the backends of one case's calls: a label, or a sum such as "60 x torch-sdpa + 30 x torch-sdpa-math"."""
    if len(calls) < 2:
        return next(iter(calls), None)
    return " + ".join(f"{max(1, round(count))} x {label}" for label, count in calls.items())


def called_shares(program_backend: str | None) -> dict[str, float]:
    """Returns the backends that a `program_backend` names, each with its share of the calls."""
    terms = (re.fullmatch(r"(?:([1-9]\d{0,17}) x )?(.+)", term) for term in (program_backend or "").split(" + "))
    calls = {term[2]: int(term[1] or 1) for term in terms if term}
    return {label: count / sum(calls.values()) for label, count in calls.items()}
