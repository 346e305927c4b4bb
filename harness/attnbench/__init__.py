"""Compare attention implementations: check against float64, then time on one clock.

The names in `__all__` are the public API. They need only the standard library, because plugins import them in
interpreters where attnbench is not installed. Every submodule is private.
"""

from attnbench.authoring import alibi_bias, dense_mask, device, note
from attnbench.case import Case
from attnbench.errors import Unsupported
from attnbench.masks import Mask
from attnbench.stop_gradient import split_at_stop_gradient

__all__ = ["Case", "Mask", "Unsupported", "alibi_bias", "dense_mask", "device", "note", "split_at_stop_gradient"]
