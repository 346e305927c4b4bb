"""Selected keys and blocks, and the gradients of latent attention."""

import math

import numpy as np
import pytest
import torch

import attnbench
from attnbench.errors import InputError
from attnbench.operators.softmax import definition
from attnbench.operators.softmax.features.selection import indices_of
from attnbench.operators.softmax.inputs.drawing import edge_inputs, random_inputs
from attnbench.operators.softmax.inputs.indices import drawn_indices
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.selected import tiles_for
from attnbench.operators.softmax.reference.tiles import Part
from attnbench.problem.case import changed, flattened
from attnbench.reference.arrays import Arrays
from in_process import case_of, fault_of, plugin_of

LATENT = {"latent": True, "value_dim": 8, "kv_heads": 1}
CASES = [
    {"top_k": 3, "mask": "causal", "kv_seq": 30, **LATENT},
    {"top_k": 4, "mask": "left-padding:40:11", "bias": "heads", "alibi": True},
    {"top_k": 3, "requests": "q9s30_2q1s2_q20", "mask": "window:7", "sinks": True},
    {"top_k": 2, "top_k_block": 3, "mask": "causal", "kv_seq": 47},
    {"top_k": 3, "top_k_block": 6, "mask": "documents:25:9"},
]


@pytest.mark.parametrize("values", CASES, ids=str)
def test_the_indices_keep_the_contract_and_the_reference_is_the_definitions(arrays, values):
    case = flattened(case_of(**values, phase="fwdbwd"))
    inputs = (edge_inputs if arrays.xp is torch else random_inputs)(arrays, case, 0)
    given, size = {name: torch.as_tensor(x) for name, x in inputs.items()}, case.top_k_block or 1
    starts = np.repeat(np.cumsum([0, *case.kv_lens[:-1]]), case.q_lens) * case.packed
    for b, h, unit in np.ndindex(given["indices"].shape[:3]):
        row, i = given["indices"][b, h, unit].tolist(), np.arange(case.seq)[unit * size :][:size]
        seen = case.mask.visible(b, h, i[:, None], np.arange(case.kv_seq)).any(0)
        visible = set((seen.nonzero()[0] - starts[i[0]]) // size)
        count = min(case.top_k, len(visible))
        assert len(set(row[:count]) & visible) == count
        assert row[count:] == [-1] * (case.top_k - count)

    leaves = {name: given[name].double().requires_grad_() for name in ("qk" if case.latent else "qkv")}
    others = {name: given[name] for name in ("bias", "sinks", "indices") if name in given}
    out, _ = definition.attention(case, **{"v": leaves["k"][..., :8]} | leaves, **others)
    gradients = torch.autograd.grad(out, list(leaves.values()), given["dout"].double())
    wanted = {"out": out.detach()} | {f"d{name}": x for name, x in zip(leaves, gradients, strict=True)}
    for arrays.tile_elements in (1500, 1 << 20):
        found = attend(arrays, case, inputs).values
        torch.testing.assert_close({name: torch.as_tensor(found[name]) for name in wanted}, wanted)


@pytest.mark.parametrize("values", [{"top_k": 16}, {"top_k": 2, "top_k_block": 32}], ids=str)
def test_the_references_cost_follows_the_selected_pairs(values):
    def scores(seq):
        case, arrays = case_of(batch=1, heads=2, seq=seq, head_dim=1, **values), Arrays()
        found = tiles_for(arrays, case, Part.whole(case), random_inputs(arrays, case, 0))
        return sum(math.prod(index.size for index in tile.indices(arrays)) for tile in found)

    assert scores(8192) < 5 * scores(2048)  # dense attention has 16 times as many


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("backend", "values"),
    [
        ("torch-naive", CASES[0] | {"dtype": "bfloat16", "phase": "fwdbwd"}),
        ("torch-sdpa", {"top_k": 5, "requests": "q9s30_q1s2", "page_size": 4}),
        ("torch-sdpa", CASES[3] | {"lse": True}),
        ("torch-flex", CASES[3]),
        ("jax-naive", CASES[0] | {"phase": "fwdbwd"}),
    ],
    ids=str,
)
def test_the_built_ins_are_right(backend, values):
    assert fault_of(backend, case_of(**values), **{"compile": "off"} if backend == "torch-flex" else {}) is None


def gathering(change, is_key=lambda indices: indices >= 0, zeros=0):
    def run(q, k, v, indices):
        indices = change(indices).long()
        k, v = (torch.nn.functional.pad(x, (0, 0, 0, zeros)) for x in (k, v))
        k, v = (x.repeat_interleave(2, 1)[torch.arange(2)[:, None, None], :, indices] for x in (k, v))
        scores = torch.einsum("bhid,bijhd->bhij", q, k).masked_fill(~is_key(indices)[:, None], -torch.inf)
        return torch.einsum("bhij,bijhd->bhid", (scores / 4).softmax(-1), v)

    return plugin_of(lambda case: run)


def cached(kept):
    return lambda indices: kept.setdefault("first", indices.clone()) if indices[0, 0, 1] < 0 else indices


@pytest.mark.parametrize(
    ("cause", "plugin"),
    [
        (None, gathering(lambda x: x)),
        ("the index -1 read as a key: the last one", gathering(lambda x: x, lambda x: x >= -1)),
        ("the index -1 read as a key: the first one", gathering(lambda x: x.clamp(min=0))),
        ("the index -1 read as a key: one of zeros", gathering(lambda x: x, lambda x: x >= -1, zeros=1)),
        ("the first query's indices used for all", gathering(lambda x: x[:, :1].expand_as(x))),
        ("it assumes that the indices are sorted", gathering(lambda x: x.where(x == x.cummax(-1).values, -1))),
        ("the last index of each row ignored", gathering(lambda x: x[..., :-1])),
        (
            "indices ignored",
            gathering(lambda x: (torch.ones(2, 40, 40).tril().cumsum(-1) - 1).where(torch.ones(40, 40).tril() > 0, -1)),
        ),
        ("INDICES kept from an earlier call", gathering(cached({}))),
    ],
)
def test_the_usual_mistakes_are_named(cause, plugin):
    found = fault_of(plugin, case_of(top_k=6, mask="causal"))
    assert found.startswith(cause) if cause else found is None


@pytest.mark.parametrize("values", [{"top_k": 24, "mask": "window:17"}, {"mask": "window:1"}], ids=str)
def test_an_input_that_the_answer_does_not_depend_on_is_not_said_to_be_kept(values):
    """The 24 indices always select the whole window, and a single key's weight is 1 whatever K is."""
    case = case_of(**values)
    visible = torch.as_tensor(case.mask.visible(0, 0, np.arange(40)[:, None], np.arange(40)))

    def run(q, k, v, indices=None):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)
        out[:, :, 7] += 5 * (q.abs().max() > 50)
        return out

    assert fault_of(plugin_of(lambda case: run), case).startswith("out is wrong in 8 of 320 rows")


def test_key_0_taken_for_padding_is_found_in_a_long_cache():
    plugin = gathering(lambda x: x, lambda x: x > 0)
    assert fault_of(plugin, case_of(top_k=4, seq=1, kv_seq=3000, mask="causal")).endswith("the mask's edges")


def test_a_latent_plugins_backward_may_return_dv_apart():
    def attention(q, k, v):
        return (q @ k.mT / 4).softmax(-1) @ v

    def backward(q, k, v, out, dout):
        return torch.func.vjp(attention, q, k, v)[1](dout)

    plugin = plugin_of(lambda case: attnbench.Kernel(attention, backward=backward))
    assert fault_of(plugin, case_of(**LATENT, phase="fwdbwd")) is None


@pytest.mark.parametrize(
    ("values", "cause"), [({"top_k_block": 8}, "Add --top-k"), ({**CASES[3], "page_size": 8}, "dense batches only")]
)
def test_a_selection_that_cannot_be_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        case_of(**values)


@pytest.mark.parametrize(
    "values",
    [
        {"requests": "q3_q1s40_q9s12", "mask": "causal"},
        {"requests": "q1s2_q2s30", "page_size": 16},
        {"seq": 20, "kv_seq": 14, "mask": "window:9"},
        {"seq": 30, "mask": "band:5:2", "top_k_block": 4, "top_k": 3},
    ],
)
def test_a_kernel_compiles_on_indices_that_keep_the_contract(values):
    case = flattened(case_of(**{"top_k": 6} | values))
    stand_in = np.frombuffer(indices_of(case).encoding.stand_in(), "<i4").reshape(-1, case.top_k)
    (arrays := Arrays()).seed(0)
    everything = drawn_indices(arrays, changed(case, top_k=64), "random")[0, 0]
    for row, visible in zip(stand_in.tolist(), everything.tolist(), strict=True):
        first = sorted(index for index in visible if index >= 0)[: case.top_k]
        assert row == first + [-1] * (case.top_k - len(first))
