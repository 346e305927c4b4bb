"""How FlashAttention 3 and 4 are called on each GPU architecture. This module imports neither."""

import attnbench

Capability = tuple[int, int]


def require_version_3(capability: Capability, is_built_for_ampere: bool) -> None:
    """Refuses a GPU that version 3 has no kernels for, since there its launch fails and ends the process."""
    if capability[0] not in (8, 9):
        raise attnbench.Unsupported("library limit: FlashAttention 3 has kernels for Ampere, Ada and Hopper GPUs only")
    if capability[0] == 8 and not is_built_for_ampere:
        raise attnbench.Unsupported("build limit: this FlashAttention 3 was built for Hopper alone")


def is_data_centre_blackwell(capability: Capability) -> bool:
    """Version 4 runs GeForce and workstation Blackwell GPUs, which are 12.x, with its Ampere kernel."""
    return capability[0] in (10, 11)


def key_splits(case: attnbench.Case, capability: Capability) -> int:
    """Version 4's `num_splits`, where 0 lets the library choose. Only its Blackwell kernels split the keys."""
    return 0 if is_data_centre_blackwell(capability) and not case.needs_gradients else 1


def sparse_blocks(case: attnbench.Case, capability: Capability) -> tuple[int, int]:
    """The blocks of queries and of keys that both passes of version 4 take."""
    if capability[0] == 9:  # the backward kernel's tile
        return 128, 128 if case.head_dim <= 128 else 96 if case.head_dim <= 192 else 64
    if is_data_centre_blackwell(capability):  # two tiles of queries at a time; a wide backward pass pairs the keys too
        return 256, 256 if case.needs_gradients and case.head_dim > 128 else 128
    raise attnbench.Unsupported("library limit: its block sparsity needs a Hopper or data-centre Blackwell GPU")


def needs_latent_kernel(case: attnbench.Case, capability: Capability) -> bool:
    """Whether the case goes to version 4's kernel for latent attention (MLA), which can also gather selected keys."""
    if not (case.latent and case.head_dim > 256):
        return False
    if not is_data_centre_blackwell(capability):
        raise attnbench.Unsupported("library limit: its wide latent attention needs a data-centre Blackwell GPU")
    if case.value_dim != 512 or case.head_dim not in (512, 576):
        raise attnbench.Unsupported("library limit: its latent attention has a value dim of 512, and 0 or 64 more in k")
    is_plain = case.top_k or case.mask.same_as("none") or case.mask.same_as("causal")
    if case.softcap or case.alibi or case.bias or case.top_k_block or not is_plain:
        raise attnbench.Unsupported("library limit: its latent attention takes only a causal mask, or selected keys")
    if case.top_k and (case.page_size or case.kv_heads > 1):
        raise attnbench.Unsupported("library limit: it gathers selected keys from one KV head, without pages")
    if case.needs_gradients and not case.top_k:
        raise attnbench.Unsupported("library limit: its latent attention has a backward pass only with selected keys")
    return True
