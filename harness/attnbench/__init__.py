"""Compare attention implementations: check each against a float64 reference, then time those that pass.

The names in `__all__` are the public API, and every submodule but `kit` is private. Importing them needs only the
standard library, because plugins do so in interpreters where attnbench is not installed.
"""

from attnbench import kit
from attnbench.analysis.candidate_verdict import CandidateVerdict
from attnbench.errors import Unsupported, WrongResult
from attnbench.kit.dense import alibi_bias, dense_mask
from attnbench.kit.stop_gradient import split_at_stop_gradient
from attnbench.operators.softmax.masks import Mask
from attnbench.problem.case import Case
from attnbench.runtime.authoring import Kernel, device, note
from attnbench.ui.api import capture, check, check_tests, compare, load, register
from attnbench.ui.api.arguments import Function
from attnbench.ui.api.bench import Bench
from attnbench.ui.api.programs import apply, record

__all__ = [
    "Bench",
    "CandidateVerdict",
    "Case",
    "Function",
    "Kernel",
    "Mask",
    "Unsupported",
    "WrongResult",
    "alibi_bias",
    "apply",
    "capture",
    "check",
    "check_tests",
    "compare",
    "dense_mask",
    "device",
    "kit",
    "load",
    "note",
    "record",
    "register",
    "split_at_stop_gradient",
]
