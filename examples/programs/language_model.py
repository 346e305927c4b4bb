"""Trains a small GPT on random tokens. Try: attnbench profile examples/programs/language_model.py"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Any, mask: Any) -> Any:
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        attended = scaled_dot_product_attention(q, k, v, mask)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def make_step(device: str) -> Callable[[], Any]:
    """On a CPU, the model is tiny. Like many models, it builds its causal mask as a tensor."""
    layers, width, heads, seq, words = (4, 2048, 16, 8192, 16000) if device == "cuda" else (2, 64, 2, 512, 64)
    with torch.device(device):
        embedding, head = nn.Embedding(words, width), nn.Linear(width, words)
        blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        tokens, mask = torch.randint(words, (2, seq + 1)), torch.ones(seq, seq, dtype=torch.bool).tril()
    model = nn.ModuleList([embedding, blocks, head]).to(torch.bfloat16 if device == "cuda" else torch.float32)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> Any:
        x = embedding(tokens[:, :-1])
        for block in blocks:
            x = block(x, mask)
        loss = cross_entropy(head(x).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


if __name__ == "__main__":
    step = make_step("cuda" if torch.cuda.is_available() else "cpu")
    print("last loss:", [step() for _ in range(50)][-1].item())
