"""The suite's score_mod. It depends on all four indices, and its derivative is not 1."""

from typing import Any


def wavy(score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
    return score * (0.75 + 0.5 * ((b + h) % 2)) + 0.5 * ((q_idx + 2 * kv_idx + h) % 5)
