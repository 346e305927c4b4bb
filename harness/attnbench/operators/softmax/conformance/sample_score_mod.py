"""The suite's score_mod. It depends on all four indices, and its derivative depends on the score."""

from typing import Any


def wavy(score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
    return score * (0.75 + 0.5 * ((b + h) % 2) + 1 / (1 + score * score)) + 0.5 * ((q_idx + 2 * kv_idx + h) % 5)
