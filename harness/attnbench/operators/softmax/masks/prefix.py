"""Masks that treat a prefix differently from the rest."""

from dataclasses import dataclass
from typing import Any

from attnbench.errors import InputError
from attnbench.operators.softmax.masks.base import Mask, pick


@dataclass(frozen=True, eq=False, repr=False)
class PrefixLM(Mask):
    """Everyone sees the first `prefix` keys; the rest is causal."""

    kind = "prefix-lm"
    _usage = ":PREFIX"

    prefix: int

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return (j < self.prefix) | (j <= self.position(i))

    def _keys_for(self, rows: range) -> list[range]:
        return [range(max(self.prefix, self.position(rows.stop)))]

    @property
    def _diagonal(self) -> int | None:
        if self.prefix >= self.kv_seq:
            return self.kv_seq
        return self.position(0) if self.prefix <= max(0, self.position(0) + 1) else None

    def _closed_prefix(self) -> int:
        return self.prefix


@dataclass(frozen=True, eq=False, repr=False)
class PrefixAction(Mask):
    """A robot policy's mask: a prefix, then `blocks` action blocks that see the prefix and themselves.

    `flags` holds the lengths of alternating runs of 0 and 1 over the prefix. A prefix query sees the keys whose running
    sum of flags is at most its own. The last `pad[b]` prefix tokens of batch element b are padding.
    """

    kind = "prefix-action"
    _usage = ":PREFIX:BLOCKS:BLOCK_SIZE[:flags=ZEROS-ONES-...][:pad=TOKENS-TOKENS-...]"

    prefix: int
    blocks: int
    block_size: int
    flags: tuple[int, ...]
    pad: tuple[int, ...]

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        p = self.position(i)
        real = self.prefix - pick(self.pad, b)
        in_prefix = (p >= 0) & (p < real) & (j < real) & (self._flag_sum(j) <= self._flag_sum(p))
        own_block = (j >= self.prefix) & ((j - self.prefix) // self.block_size == (p - self.prefix) // self.block_size)
        return in_prefix | ((p >= self.prefix) & ((j < real) | own_block))

    def _keys_for(self, rows: range) -> list[range]:
        first, last = (max(0, (self.position(i) - self.prefix) // self.block_size) for i in (rows.start, rows[-1]))
        blocks = range(self.prefix + first * self.block_size, self.prefix + (last + 1) * self.block_size)
        return [range(self.prefix), blocks] if first else [range(blocks.stop)]

    @property
    def per_batch(self) -> bool:
        return len(self.pad) > 1

    @property
    def _diagonal(self) -> int | None:
        if any(self.pad) or self.kv_seq > self.prefix + self.block_size:
            return None
        # The one block counts as one more flag. Then every query sees the keys whose sum is at most its own.
        first, last = max(0, self.position(0)), self.kv_seq - 1
        flags = self._flag_sum(last) - self._flag_sum(first) + (first < self.prefix <= last)
        if flags == last - first:
            return self.position(0)
        return self.kv_seq if flags == 0 and self.seq <= self.kv_seq else None

    def _flag_sum(self, token: Any) -> Any:
        total, start = token * 0, 0
        for run, length in enumerate(self.flags):
            end = start + length
            if run % 2:
                total = total + (token >= start) * (token - start + 1) - (token >= end) * (token - end + 1)
            start = end
        return total

    def _closed_prefix(self) -> int:
        return self.prefix

    def _arguments(self) -> list[Any]:
        lists = {"flags": self.flags, "pad": self.pad}
        usual = _usual_lists(self.prefix)
        named = [f"{name}={'-'.join(map(str, values))}" for name, values in lists.items() if values != usual[name]]
        return [self.prefix, self.blocks, self.block_size, *named]

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        if len(arguments) < 3:
            raise cls._misspelt()
        prefix, blocks, block_size = cls._integers(arguments[:3], 1)
        lists = _usual_lists(prefix)
        for argument in arguments[3:]:
            name, _, values = argument.partition("=")
            if name not in lists:
                raise cls._misspelt()
            lists[name] = cls._integers(values.split("-"), 0)
        if (tokens := prefix + blocks * block_size) != kv_seq:
            raise InputError(f"it covers {tokens} tokens, but there are {kv_seq} keys. Pass --seq {tokens}.")
        if sum(lists["flags"]) != prefix or max(lists["pad"]) > prefix:
            raise InputError(f"the flags must add up to the prefix of {prefix}, and no pad may exceed it.")
        return cls(seq, kv_seq, prefix, blocks, block_size, lists["flags"], lists["pad"])


def _usual_lists(prefix: int) -> dict[str, tuple[int, ...]]:
    return {"flags": (prefix // 2, prefix - prefix // 2), "pad": (0,)}
