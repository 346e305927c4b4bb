"""The built-in backend that measures each library function that a program may call."""

SDPA = "torch-sdpa"
SDPA_WITH_MASK = "torch-sdpa [mask_tensor=true]"  # for a program that passes a tensor where a flag would do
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
