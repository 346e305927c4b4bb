"""Denoises random image latents. Try: attnbench profile examples/programs/diffusion_transformer.py"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Any, context: Any) -> Any:
        projected = self.q(x), self.k(context), self.v(context)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        return self.out(scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.over_patches, self.over_text = Attention(width, heads), Attention(width, heads)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Any, text: Any) -> Any:
        normed = self.norm(x)
        x = x + self.over_patches(normed, normed)
        x = x + self.over_text(self.norm(x), text)
        return x + self.mlp(self.norm(x))


def make_step(device: str) -> Callable[[], Any]:
    """On a CPU, the model is tiny."""
    layers, width, heads, patches, words = (12, 2048, 16, 4096, 256) if device == "cuda" else (2, 64, 2, 256, 16)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    with torch.device(device):
        blocks = nn.ModuleList(Block(width, heads) for _ in range(layers)).to(dtype)
        noise, text = (torch.randn(2, length, width, dtype=dtype) for length in (patches, words))

    def step() -> Any:
        with torch.inference_mode():
            x = noise
            for block in blocks:
                x = block(x, text)
            return noise - 0.02 * x

    return step


if __name__ == "__main__":
    step = make_step("cuda" if torch.cuda.is_available() else "cpu")
    print("mean of the last latents:", [step().mean() for _ in range(100)][-1].item())
