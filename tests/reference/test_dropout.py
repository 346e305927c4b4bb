"""Dropout is judged with the kernel's own mask, and that mask must be random."""

import math

import numpy as np
import pytest
import torch

import attnbench
from attnbench.errors import InputError
from attnbench.operators.grid import parse_options
from attnbench.operators.softmax.dropout_probe.randomness import why_not_random
from attnbench.reference.arrays import Arrays
from in_process import case_of, fault_of, plugin_of

P = 0.25
SHAPE = (2, 4, 64, 64)


def attention(kept=lambda: torch.rand(SHAPE) > P, weigh=lambda p, kept: p * kept / (1 - P), backward=None):
    def forward(q, k, v, mask):
        return weigh((q @ k.mT / 4).softmax(-1), mask) @ v

    def gradients(q, k, v, out, dout):
        return torch.func.vjp(lambda *qkv: forward(*qkv, backward()), q, k, v)[1](dout)

    return plugin_of(lambda case: attnbench.Kernel(lambda *qkv: forward(*qkv, kept()), backward=backward and gradients))


def mask_from(seed):
    return torch.rand(SHAPE, generator=torch.Generator().manual_seed(seed)) > P


def drawn_at(*strides):
    """A counter-based generator, whose offset has these strides."""
    return lambda: torch.rand(math.prod(SHAPE)).as_strided(SHAPE, strides) > P


def symmetric(*axes):
    def kept():
        noise = torch.rand(4, *SHAPE[1:])
        return (noise + noise.transpose(*axes)).remainder(1)[:2] > P

    return kept


def on_the_scores(p, kept):
    return (p.log() - p.log().mean(-1, True)).mul(kept).softmax(-1)


CASE = case_of(seq=64, kv_heads=4, dropout=P, phase="fwdbwd")
SHIFTED = "the dropout mask repeats between each weight and the one at"
UNSEEDED = iter(range(99))
FAULTS = {
    "dropout ignored": attention(weigh=lambda p, kept: p),
    "dropout at a rate of 0.7": attention(lambda: torch.rand(SHAPE) < P),
    "the dropout mask repeats between heads": attention(lambda: torch.rand(2, 1, 64, 64) > P),
    "the dropout mask repeats between batch elements": attention(lambda: torch.rand(4, 64, 64) > P),
    "the dropout mask repeats between rows that are 32": attention(lambda: torch.rand(2, 4, 32, 64).tile(2, 1) > P),
    "the dropout mask repeats between keys that are 24": attention(
        lambda: torch.rand(2, 4, 64, 24).tile(3)[..., :64] > P
    ),
    f"{SHIFTED} batch element +1, head -1": attention(drawn_at(4096, 4096, 64, 1)),
    f"{SHIFTED} row +1, key -16": attention(drawn_at(16384, 4096, 16, 1)),
    "the dropout mask repeats between each weight and the one with row and key swapped": attention(symmetric(2, 3)),
    "the dropout mask repeats between each weight and the one with batch element and head": attention(symmetric(0, 1)),
    "dropout is applied before the softmax, such as to the scores": attention(weigh=on_the_scores),
    "its dropout mask does not depend on the seed": attention(lambda: mask_from(0)),
    "its dropout mask differs between two calls": attention(lambda: mask_from(next(UNSEEDED))),
    "its backward pass has another dropout mask": attention(backward=lambda: torch.rand(SHAPE) > P),
    "its backward pass has no dropout": attention(backward=lambda: torch.ones(SHAPE)),
    "out is 0.75 times the right value (dropout's 1 / (1 - P) is left out)": attention(weigh=lambda p, kept: p * kept),
    "dropout applied before the softmax": attention(weigh=lambda p, kept: p * kept / (p * kept).sum(-1, True)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_the_usual_mistakes_are_named(cause):
    assert fault_of(FAULTS[cause], CASE).startswith(cause)


def objection_to(spoil=lambda dropped: None, rate=0.1, shape=(2, 6, 150, 90), seed=0):
    """Of a mask under which each row sees fewer keys than the next."""
    dropped, readable = np.random.default_rng(seed).random(shape) < rate, np.tril(np.ones(shape, bool))
    spoil(dropped)
    return why_not_random(Arrays(), dropped & readable, readable, rate, [range(70), range(70, shape[2])])


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.99])
def test_an_independent_mask_raises_no_objection(rate):
    shapes = [(1, 1, 71, 1), (3, 1, 72, 5), (1, 3, 150, 150)]
    assert {objection_to(rate=rate, shape=shape, seed=seed) for shape in shapes for seed in range(5)} == {None}


@pytest.mark.parametrize(
    ("cause", "where", "values"),
    [
        ("the dropout mask repeats between requests", np.s_[:, :, 70:140], lambda dropped: dropped[:, :, :70]),
        ("the dropout mask repeats between heads, in part", np.s_[:, 1::2], lambda dropped: dropped[:, ::2]),
        ("a tile is always lost", np.s_[1, 2, 96:112, 32:48], lambda dropped: True),
        ("the dropout rate of a tile", np.s_[1, 2, 96:128, 32:64], lambda dropped: False),
        ("a key is always lost", np.s_[..., 89], lambda dropped: True),
        ("the dropout rate of each row's last visible key", np.s_[..., range(90), range(90)], lambda dropped: False),
    ],
)
def test_a_fault_in_a_part_of_the_mask_is_found(cause, where, values):
    assert objection_to(lambda dropped: dropped.__setitem__(where, values(dropped))).startswith(cause)


@pytest.mark.parametrize(
    ("shape", "spared", "cause"),
    [
        ((8, 8, 1, 1055), np.s_[..., 1024:], "a tile of keys"),
        ((1, 8, 256, 256), np.s_[..., *[range(256)] * 2], "diagonal"),
    ],
)
def test_a_last_partial_tile_or_a_diagonal_without_dropout_is_found(shape, spared, cause):
    dropped = np.random.default_rng(0).random(shape) < 0.1
    assert why_not_random(Arrays(), dropped, dropped | True, 0.1, []) is None
    dropped[spared] = False
    assert cause in why_not_random(Arrays(), dropped, dropped | True, 0.1, [])


def test_tiles_that_repeat_along_a_diagonal_are_found():
    i, j = np.ogrid[:256, :256]
    dropped = (np.random.default_rng(0).random((1, 1, 7, 64, 64)) < P)[..., i // 64 + j // 64, i % 64, j % 64]
    assert why_not_random(Arrays(), dropped, dropped | True, P, []).endswith("row +64, key -64")


def test_rows_that_repeat_in_a_large_mask_are_not_blamed_on_the_rate():
    """As in cuDNN 9.19, where each group of 8 rows has two masks."""
    i = np.arange(1024)
    for seed in range(3):
        dropped = (np.random.default_rng(seed).random((2, 6, 256, 1024)) < 0.1)[:, :, i // 8 * 2 + i % 2]
        assert "repeats between rows that are 2 apart" in why_not_random(Arrays(), dropped, dropped | True, 0.1, [])


def test_a_lost_key_is_not_taken_for_dropout():
    plugin = attention(weigh=lambda p, kept: p.tril() / p.tril().sum(-1, True) * kept / (1 - P))
    assert fault_of(plugin, CASE).startswith("a causal mask in place of none")


def test_a_large_case_is_judged_on_a_sample_of_its_heads():
    arrays = Arrays()
    arrays.tile_elements = 300
    assert fault_of(attention(), CASE, arrays) is None
    assert "is wrong in a sample" in fault_of(attention(weigh=lambda p, kept: p * kept), CASE, arrays)


@pytest.mark.parametrize(
    ("backend", "values"),
    [
        ("torch-sdpa", {"mask": "causal", "dtype": "bfloat16", "phase": "bwd", "alibi": True}),
        ("torch-naive", {"requests": "q30_2q5s19", "dtype": "float16", "phase": "fwdbwd", "sinks": True}),
        ("jax-naive", {}),
    ],
    ids=str,
)
def test_the_built_ins_are_right(backend, values):
    assert fault_of(backend, case_of(dropout=0.1, **values)) is None


def test_the_timed_calls_of_each_backend_are_judged_with_its_own_mask(box):
    source = """
        FEATURES, calls = ("dropout",), iter(range(10**9))

        def run(q, k, v, seed):
            kept = np.random.default_rng([seed, STREAM, next(calls) > LAST]).random((*q.shape[:3], k.shape[2])) > 0.25
            return attention(q, k, np.eye(k.shape[2], dtype="float32")) * kept / np.float32(0.75) @ v
    """
    plugins = [
        box.plugin(name, source.replace("STREAM", str(n)).replace("LAST", last))
        for n, (name, last) in enumerate({"one": "1e9", "other": "1e9", "late": "14"}.items())
    ]
    rows = box.compare(*sum(plugins, ()), "--heads=2", "--seq=32", "--head-dim=16", "--dropout=0.25").rows
    assert rows.status.to_dict() == {"one": "ok", "other": "ok", "late": "wrong"}
    assert "timed call" in rows.reason["late"]


def test_bad_dropout_is_refused():
    with pytest.raises(InputError, match=r"--dropout.*from 0 to 0\.99"):
        parse_options({"dropout": ["1"]})
    with pytest.raises(InputError, match="paged KV cache"):
        case_of(dropout=0.1, page_size=16)
    with pytest.raises(InputError, match="overflow float16"):
        case_of(dropout=0.9, dtype="float16", value_outlier=10000.0)
    assert case_of(dropout=0.0).id == case_of().id != case_of(dropout=0.1).id
