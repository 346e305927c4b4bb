"""Sums up 100,000 video features in 16 latents, as a Perceiver resampler does.

On Hopper, SDPA chooses a slow kernel for so few queries. Try: attnbench profile examples/programs/resampler.py
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

HEADS, HEAD_DIM = 8, 64  # the query heads share one KV head


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, feature_width: int) -> None:
        super().__init__()
        width = HEADS * HEAD_DIM
        self.q, self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width)), nn.Linear(width, width)
        self.norm = nn.LayerNorm(feature_width)
        self.k, self.v = nn.Linear(feature_width, HEAD_DIM), nn.Linear(feature_width, HEAD_DIM)

    def forward(self, latents: Any, features: Any) -> Any:
        q, features = self.q(latents).unflatten(-1, (HEADS, -1)).transpose(1, 2), self.norm(features)
        attended = scaled_dot_product_attention(
            q, self.k(features)[:, None], self.v(features)[:, None], enable_gqa=True
        )
        return latents + self.out(attended.transpose(1, 2).flatten(2))


def make_step(device: str) -> Callable[[], Any]:
    """On a CPU, the model is tiny."""
    layers, count, feature_width = (12, 100_000, 2048) if device == "cuda" else (2, 2000, 32)
    dtype = torch.float16 if device == "cuda" else torch.float32
    with torch.device(device):
        blocks = nn.ModuleList(Block(feature_width) for _ in range(layers)).to(dtype)
        learned = torch.randn(1, 16, HEADS * HEAD_DIM, dtype=dtype)
        features = torch.randn(1, count, feature_width, dtype=dtype)

    def step() -> Any:
        with torch.inference_mode():
            latents = learned
            for block in blocks:
                latents = block(latents, features)
            return latents

    return step


if __name__ == "__main__":
    step = make_step("cuda" if torch.cuda.is_available() else "cpu")
    print("mean of the last latents:", [step() for _ in range(200)][-1].mean().item())
