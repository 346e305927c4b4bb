"""The built-in backend that measures each library function that a program may call."""

SDPA = "torch-sdpa"
FLEX_ATTENTION = "torch-flex"
SDPA_KERNELS = {  # each backend's member of `SDPBackend`
    "torch-sdpa-flash": "FLASH_ATTENTION",
    "torch-sdpa-efficient": "EFFICIENT_ATTENTION",
    "torch-sdpa-cudnn": "CUDNN_ATTENTION",
    "torch-sdpa-math": "MATH",
}
