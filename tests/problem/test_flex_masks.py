"""Custom masks as FlexAttention's users write them. Flex's own `create_mask` says what they mean."""

import runpy
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, create_mask

import attnbench
from attnbench.errors import CaseCodeError, InputError
from attnbench.operators.softmax.diagnosis.causes import diagnose
from attnbench.operators.softmax.reference.attention import attend
from attnbench.reference.arrays import Arrays, TorchArrays
from attnbench.runtime.frameworks import open_framework
from repro_rows import DECLARED, MASKED
from support import SMALL, Sandbox, expect, make_case

MASKS = """
import functools
import torch
from torch.nn.attention.flex_attention import and_masks, noop_mask, or_masks

DOCUMENT = torch.arange(48) // 10
SPANS = torch.stack([DOCUMENT * 3, DOCUMENT * 7 + 2]).T
WIDTHS, ENDS = torch.tensor([1, 5, 9, 20], device="cpu"), torch.tensor([30])

def near(b, h, i, j, width):
    return torch.abs(i - j) <= width

def sliding(width):
    return and_masks(lambda b, h, i, j: i >= j, lambda b, h, i, j: i - j < width)

def spans(b, h, i, j):
    span = SPANS[i]
    return (span[0] <= j) & (j < span[1])

def four(w, x, y, z):
    return spans

def branching(b, h, i, j):
    return torch.abs(i - j) < 3 and i > j

window, wide, maker = sliding(7), sliding(48), sliding
partial = functools.partial(near, width=3)
first = lambda b, h, i, j: j == torch.tensor(0, device=b.device)
documents = or_masks(lambda b, h, i, j: DOCUMENT[i] == DOCUMENT[j], first)
by_head = lambda b, h, i, j: (i - j).abs() < WIDTHS[h]
by_batch = lambda b, h, i, j: j < ENDS[b]
hashed = lambda b, h, i, j: torch.abs(i * 1103515245 + j) % 7 > 2
"""
RANDOM = """
import random
import numpy as np
from tables import NOISE, torch

KEPT = (NOISE + torch.rand(48, 48) + torch.from_numpy(np.random.rand(48, 48))) > 1 + random.random()
drawn = lambda b, h, i, j: KEPT[i, j]
"""
DENSE = DECLARED + MASKED + "def prepare(case):\n    return lambda *x: masked(*x, attnbench.dense_mask(case))"
NAMES = ("window", "wide", "partial", "documents", "spans", "by_head", "noop_mask")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("masks"))
    return box.folder / box.write("flex.py", MASKS)


def case_of(file, name, **values):
    return make_case(**{"batch": 2, "heads": 4, "seq": 48, "mask": f"custom:{file}:{name}"} | values)


def by_flex(file, name):
    return create_mask(runpy.run_path(file)[name], 2, 4, 48, 48, "cpu").numpy()


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("name", NAMES)
def test_a_dense_mask_is_flexs_and_no_larger_than_need_be(file, name, framework, monkeypatch):
    monkeypatch.setattr("attnbench.runtime.authoring.context.framework", open_framework(framework, "cpu"))
    case = case_of(file, name)
    seen = jax.jit(lambda: attnbench.dense_mask(case))() if framework == "jax" else attnbench.dense_mask(case)
    assert tuple(seen.shape) == (1, 4 if name == "by_head" else 1, 48, 48)
    assert (np.asarray(seen) == by_flex(file, name)).all()
    assert (case.mask.per_batch, case.mask.per_head) == (False, name == "by_head")


@pytest.mark.parametrize("name", ["window", "spans", "by_head"])
@pytest.mark.slow
def test_torch_compiles_it_without_a_graph_break(file, name):
    mask = case_of(file, name).mask
    mask._get_ready(2, 4, "cpu")

    def rule(b, h, i, j):
        return mask.visible(b, h, i, j) | mask.same_as("none") | mask.per_batch

    compiled = torch.compile(create_block_mask, fullgraph=True, backend="eager")
    blocks = compiled(rule, 2, 4, 48, 48, "cpu", BLOCK_SIZE=1)
    assert (blocks.to_dense().numpy() == by_flex(file, name)).all()


def test_tables_that_are_views_can_move(file):
    rule = case_of(file, "spans").mask._rule
    assert [(table.shape, table._base) for table in rule.tables] == [((48, 2), None)]


def test_jax_is_told_how_to_get_a_mask_that_it_cannot_trace(file):
    with pytest.raises(attnbench.Unsupported, match="dense_mask"):
        jax.jit(case_of(file, "window").mask.visible)(0, 0, 1, 1)


def test_a_table_for_a_batch_of_one_serves_only_that(file):
    mask = case_of(file, "by_batch", batch=1).mask
    mask._get_ready(1, 4, "cpu")
    assert mask.per_batch
    with pytest.raises(CaseCodeError, match="tables must cover the batch"):
        mask._get_ready(2, 4, "cpu")


@pytest.mark.parametrize(
    ("name", "lengths", "flags"),
    [
        ("wide", (48, 48), {"causal", "causal-top-left"}),
        ("wide", (49, 49), set()),
        ("wide", (20, 48), {"causal-top-left"}),
        ("noop_mask", (3, 48), {"none"}),
        ("noop_mask", (1, 48), {"none", "causal"}),
        ("by_batch", (8, 8), set()),
    ],
)
def test_it_is_the_same_as_a_flag_that_shows_the_same_keys(file, name, lengths, flags, monkeypatch):
    monkeypatch.setattr("attnbench.operators.softmax.masks.custom._TILE_ELEMENTS", 200)
    mask = case_of(file, name, seq=lengths[0], kv_seq=lengths[1]).mask
    assert set(filter(mask.same_as, ("none", "causal", "causal-top-left"))) == flags


@pytest.mark.parametrize("library", [Arrays, lambda: TorchArrays("cpu")])
def test_the_diagnosis_stays_within_a_masks_tables(file, library):
    arrays, case = library(), case_of(file, "documents")
    expectation = expect(arrays, case, "random", 0)
    outputs = attend(arrays, case_of(file, "noop_mask"), expectation.inputs, plain=True).values
    assert diagnose(expectation, {"out": outputs["out"]})[0] == "mask ignored"


@pytest.mark.parametrize(("name", "said"), [("windw", "Did you mean 'window'"), ("sliding", r"mine = sliding\(")])
def test_the_source_alone_refuses_what_it_can(file, name, said):
    with pytest.raises(InputError, match=said):
        case_of(file, name)


@pytest.mark.parametrize(
    ("name", "said"),
    [("maker", r"mine = maker\("), ("DOCUMENT", "four indices"), ("four", r"mine = four\("), ("branching", "& and")],
)
def test_running_it_refuses_the_rest(file, name, said):
    with pytest.raises(CaseCodeError, match=said):
        attnbench.dense_mask(case_of(file, name))


def test_every_framework_gets_the_same_mask_and_a_faulty_one_spoils_only_its_rows(box):
    box.write("flex.py", MASKS, "short = lambda b, h, i, j: WIDTHS[i] > j")
    box.write("tables.py", "import torch\nNOISE = torch.rand(48, 48)")
    box.write("noise.py", RANDOM)
    masks = "custom:flex.py:short,custom:flex.py:hashed,custom:flex.py:window,custom:noise.py:drawn"
    backends = ("--backend", "torch-sdpa", "--backend", "jax-naive", *box.plugin("dense", base=DENSE))
    table = box.compare(*backends, *SMALL, "--mask", masks).table
    assert len(table) == 12
    for row in table.itertuples():
        fault = {"short": "tables must cover", "hashed": "32-bit"}.get(row.mask.split(":")[2])
        assert row.status == ("error" if fault else "ok"), row.reason
        assert not fault or fault in row.reason


@pytest.mark.gpu
def test_tables_reach_the_gpu_and_a_short_one_does_not_take_it_down(box):
    box.write("flex.py", MASKS, "short = lambda b, h, i, j: WIDTHS[i] > j")
    box.write("tables.py", "import torch\nNOISE = torch.rand(48, 48)")
    box.write("noise.py", RANDOM)
    masks = [f"--mask=custom:flex.py:{name}" for name in ("short", "spans", "documents", "by_head")]
    backends = ("--backend", "torch-flex", "--backend", "torch-sdpa", "--backend", "jax-naive")
    table = box.compare(*backends, *SMALL, *masks, "--mask=custom:noise.py:drawn", device="cuda").table
    for row in table.itertuples():
        assert "tables must cover" in row.reason if row.mask.endswith("short") else row.status == "ok", row.reason


def test_without_torch_only_the_masks_that_need_it_are_unsupported(box):
    box.write("flex.py", MASKS)
    box.write("mine.py", "plain = lambda b, h, i, j: abs(i - j) < 3\nmethod = lambda b, h, i, j: (i - j).abs() < 3")
    hidden = box.plugin("dense", "import sys\nsys.modules['torch'] = None", base=DENSE)
    masks = "custom:flex.py:window,custom:mine.py:method,custom:mine.py:plain"
    table = box.compare(*hidden, *SMALL, "--mask", masks).table.set_index("mask").loc[masks.split(",")]
    assert table.status.to_list() == ["unsupported", "unsupported", "ok"]
    assert "needs torch" in table.reason.iloc[0]


def test_a_mask_of_operators_imports_no_torch(box):
    box.write("mine.py", "plain = lambda b, h, i, j: j <= i")
    code = "import sys; from attnbench.operators.softmax.masks import parse_mask as p; "
    code += "m = p('custom:mine.py:plain', 4, 4); "
    code += "assert 'numpy' not in sys.modules and m.same_as('causal') and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=box.folder, env=box.env, check=True)
