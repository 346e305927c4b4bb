"""Which of FlashInfer's kernels serves a case on a GPU. This imports no library, and refuses before nvcc starts."""

import attnbench
from attnbench.kit import band

Capability = tuple[int, int]
_FA3_DIMS = ((64, 64), (128, 128), (256, 256), (192, 128))
_FA3_FEWEST_QUERIES = 65  # the library's own threshold, which it applies neither with sinks nor without pages


def softmax_kernel(case: attnbench.Case, capability: Capability, wanted: str) -> str:
    """Returns the wrappers' `backend`. It stays "auto" where the library's own choice is what engines run."""
    _require_basics(case, capability)
    if case.head_dim % 64 or case.value_dim % 64:  # its kernels load a row in pieces of that size
        raise attnbench.Unsupported("library limit: its head dims are multiples of 64")
    objections = {
        "fa2": "fa2 takes FP8 K/V, but no FP8 q" if case.dtype == "fp8" else None,
        "fa3": _objection_to_fa3(case, capability),
        "trtllm-gen": _objection_to_trtllm(case, capability),
    }
    if objection := objections.get(wanted):
        raise attnbench.Unsupported(f"library limit: {objection}")
    if wanted != "auto":
        return wanted
    if not (objections["trtllm-gen"] or case.latent):  # its latent wrapper finds trtllm-gen by itself
        return "trtllm-gen"
    if objections["fa2"] and objections["fa3"]:
        raise attnbench.Unsupported("plugin limit: it gives an FP8 q only to fa3 and trtllm-gen, and neither fits")
    queries = min(case.seq, case.top_k_block or 1) if case.top_k else case.seq
    if not (case.latent or objections["fa2"]) and queries < _FA3_FEWEST_QUERIES and capability[0] == 9:
        return "fa2"
    if case.top_k:  # another kernel would copy the page table when it plans, and miss the next call's keys
        return "fa2" if objections["fa3"] else "fa3"
    return "auto"


def linear_kernel(case: attnbench.Case, capability: Capability) -> str:
    """Returns "recurrent" for a decoding step, and else "chunked"."""
    is_gdn, dims = case.operator == "gdn", (128,) if case.operator == "gdn" else (64, 128)
    _require_basics(case, capability)
    if capability < (8, 0) or case.head_dim != case.value_dim or case.head_dim not in dims:
        sizes = " or ".join(map(str, dims))
        raise attnbench.Unsupported(
            f"library limit: its {case.operator} needs Ampere or later, and head dims of {sizes}"
        )
    # The recurrent kernel of gdn would round float16 to bfloat16.
    if case.seq == 1 and case.dtype == "bfloat16" and (case.state or not is_gdn):
        return "recurrent"
    if is_gdn:
        return "chunked"
    if case.dtype == "bfloat16" and capability[0] in (10, 12):
        raise attnbench.Unsupported("plugin limit: its kda prefill takes only Kimi's raw, bounded gates")
    raise attnbench.Unsupported("library limit: its kda needs bfloat16, and its prefill a Blackwell GPU")


def _require_basics(case: attnbench.Case, capability: Capability) -> None:
    if case.needs_gradients or case.dtype == "float32":
        raise attnbench.Unsupported("library limit: it has no backward pass, and takes no float32")
    if capability < ((7, 5) if case.dtype == "float16" else (8, 0)):
        raise attnbench.Unsupported("library limit: it needs a Turing GPU or later, and Ampere for bfloat16")


def _objection_to_fa3(case: attnbench.Case, capability: Capability) -> str | None:
    if capability[0] != 9:
        return "fa3 runs only on Hopper GPUs"
    if case.kv_dtype:
        return "fa3 takes FP8 K/V only beside an FP8 q"
    if not case.latent and (case.head_dim, case.value_dim) not in _FA3_DIMS:
        return "fa3 has head dims of 64, 128 and 256, and 192 with a value dim of 128"
    return None


def _objection_to_trtllm(case: attnbench.Case, capability: Capability) -> str | None:
    if capability[0] != 10:
        return "trtllm-gen runs only on data-centre Blackwell GPUs"
    if (size := case.page_size or 0) < 16 or size & (size - 1) or case.top_k:
        return "trtllm-gen needs whole pages of 16, 32, 64 or a higher power of 2"
    if case.latent:
        return None
    if case.head_dim != case.value_dim or case.head_dim not in (64, 128, 256):
        return "trtllm-gen has head dims of 64, 128 and 256"
    if case.softcap or (case.sinks and case.lse) or not band(case):
        return "trtllm-gen takes no softcap or custom mask, and documents no log-sum-exp with sinks"
    if case.kv_dtype and (case.seq > 1 or case.dtype != "bfloat16"):
        return "trtllm-gen takes FP8 K/V under a 16-bit q only for decoding in bfloat16"
    return None
