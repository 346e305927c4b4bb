"""The PyTorch code that transformers runs for Qwen3-Next and Kimi Linear when no kernel library is installed."""

# /// script
# dependencies = ["torch", "transformers>=5.17"]
# ///

import inspect
from collections.abc import Callable
from typing import Any

from transformers.models.kimi_linear import modeling_kimi_linear as kimi
from transformers.models.qwen3_next import modeling_qwen3_next as qwen

import attnbench
from attnbench.kit import each_sequence

FRAMEWORK = "torch"
LAYOUT = "BSHD"
OPERATORS = ("gdn", "kda")
FEATURES = ("value_dim", "ragged")
LIBRARY_LACKS = ("scale",)
INSTALL = "pip install torch transformers"

# Unwrapped, since their decorators hand the call to fla where that is installed.
PREFILL = {"gdn": qwen.torch_chunk_gated_delta_rule, "kda": kimi.chunk_kimi_delta_attention}
DECODING = {"gdn": qwen.torch_recurrent_gated_delta_rule, "kda": kimi.recurrent_kimi_delta_attention}


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    prefill, decode = (inspect.unwrap(functions[case.operator]) for functions in (PREFILL, DECODING))

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None) -> Any:
        if case.group > 1:
            q, k = q.repeat_interleave(case.group, 2), k.repeat_interleave(case.group, 2)
        function = decode if case.state and q.shape[1] == 1 else prefill  # as the models choose
        out, state = function(q, k, v, g, beta, initial_state=state, output_final_state=case.state)
        return (out, state) if case.state else out

    return each_sequence(case, LAYOUT, run)
