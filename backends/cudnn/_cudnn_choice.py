"""What cuDNN's linear, sparse and FP8 kernels take on each GPU. This imports no library."""

import attnbench

Capability = tuple[int, int]
_HOPPER, _BLACKWELL = 9, 10
_LOWEST_KDA_GATE = -5


def needs_equal_heads(case: attnbench.Case, capability: Capability) -> bool:
    """Whether q and k of a linear attention must be repeated. On Hopper, only kda's forward pass takes groups."""
    return case.group > 1 and capability[0] == _HOPPER and (case.operator == "gdn" or case.needs_gradients)


def reports_amax_s(capability: Capability) -> bool:
    """Whether an FP8 graph makes Amax_S an output. That rules out the newer engines, which start with Blackwell."""
    return capability[0] < _BLACKWELL


def require_linear(case: attnbench.Case, capability: Capability) -> None:
    """Refuses the cases for which cuDNN returns NaN. Its engines decline other unsupported cases themselves."""
    if case.operator == "kda" and case.min_gate < _LOWEST_KDA_GATE and capability[0] != _BLACKWELL:
        raise attnbench.Unsupported(f"library limit: its kda needs gates of {_LOWEST_KDA_GATE} or more")


def require_selection(case: attnbench.Case, capability: Capability) -> None:
    if objection := _objection_to_selection(case, capability):
        raise attnbench.Unsupported(f"library limit: {objection}")


def _objection_to_selection(case: attnbench.Case, capability: Capability) -> str | None:
    if case.alibi or case.bias or case.dtype == "fp8":
        return "its sparse attention supports no ALiBi, bias or FP8"
    if case.top_k_block:
        if capability[0] < _HOPPER or (case.needs_gradients and capability[0] > 11):
            return "its block-sparse kernels need Hopper or later, and their backward pass a data-centre GPU"
        if case.top_k_block not in (64, 128) or not case.mask.same_as("none") or case.sinks:
            return "its blocks have 64 or 128 keys, and support no mask or sinks"
        return None
    if capability[0] not in (_HOPPER, _BLACKWELL):
        return "it selects keys by token only on Hopper and data-centre Blackwell GPUs"
    heads = (16, 32, 64, 96, 128) if capability[0] == _HOPPER else (64, 96, 128)
    is_deepseeks = case.latent and (case.kv_heads, case.value_dim) == (1, 512) and case.head_dim in (512, 576)
    if not is_deepseeks or case.heads not in heads or case.mask.per_head:
        return f"it selects keys by token only in DeepSeek's latent attention, with {', '.join(map(str, heads))} heads"
    return None
