"""A user's FlexAttention score_mod: the reference against Flex and autograd, and the backends against the reference."""

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention

from attnbench.errors import CaseCodeError, InputError
from attnbench.operators.softmax.inputs.drawing import random_inputs
from attnbench.operators.softmax.reference.attention import attend
from attnbench.problem.case import changed
from attnbench.run.conformance.suite import suite
from attnbench.runtime.devices import find_device
from in_process import case_of, fault_of, plugin_of

MODS = """
import torch

table = torch.nn.Parameter(torch.randn(4, 2, 99))[:, 1]

def learnt(score, b, h, q_idx, kv_idx):
    return 3 * torch.tanh(score / 3) * (1 + b) + table[h, q_idx - kv_idx + 49]

def hiding(score, b, h, q_idx, kv_idx):
    return torch.where(q_idx > kv_idx, score.square() / 4, -torch.inf)

def plain(score, b, h, q_idx, kv_idx):
    return score / 2 - abs(q_idx - kv_idx) / 8

def capped(score, b, h, q_idx, kv_idx):
    return 30 * torch.tanh(score / 30)

def clamped(score, b, h, q_idx, kv_idx):
    return score.clamp(-10, 10)

def rectified(score, b, h, q_idx, kv_idx):
    return score.relu()

def in_place(score, b, h, q_idx, kv_idx):
    score += (q_idx - kv_idx) / 8
    return score

def positive(score, b, h, q_idx, kv_idx):
    return torch.where((score > 0) | (q_idx == kv_idx), score, -torch.inf)

def branching(score, b, h, q_idx, kv_idx):
    return score if q_idx > kv_idx else -score

def undefined(score, b, h, q_idx, kv_idx):
    return score.log()

def boolean(score, b, h, q_idx, kv_idx):
    return q_idx > kv_idx

def factory(heads): ...
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("mods") / "mods.py").write_text(MODS)
    return path


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_reference_is_flexs_answer_with_autograds_gradients(arrays, file):
    case = case_of(score_mod=f"{file}:learnt", kv_seq=45, kv_heads=4, phase="fwdbwd")
    inputs = random_inputs(arrays, case, 0)
    found = attend(arrays, case, inputs).values
    q, k, v, dout = (torch.as_tensor(inputs[name]).double().requires_grad_() for name in ("q", "k", "v", "dout"))
    out = (
        case.score_mod(q @ k.mT / 4, *torch.meshgrid(*map(torch.arange, (2, 4, 40, 45)), indexing="ij")).softmax(-1) @ v
    )
    wanted = dict(zip(("dq", "dk", "dv"), torch.autograd.grad(out, (q, k, v), dout), strict=True))
    wanted["out"] = flex_attention(q.detach(), k.detach(), v.detach(), case.score_mod)
    torch.testing.assert_close({name: torch.as_tensor(found[name]) for name in wanted}, wanted)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("backend", "name", "values"),
    [
        ("torch-naive", "hiding", {"dtype": "float16", "phase": "fwdbwd", "lse": True}),
        ("torch-naive", "learnt", {"mask": "prefix-lm:9", "stop_gradient": True, "phase": "fwdbwd", "softcap": 2.0}),
        ("torch-naive", "learnt", {"requests": "2q9s20_q1s30", "dtype": "bfloat16"}),
        ("torch-flex", "learnt", {"requests": "q9s20_q1s30", "page_size": 64}),
        ("jax-naive", "learnt", {"mask": "causal", "phase": "fwdbwd"}),
        ("jax-naive", "plain", {}),
        ("torch-naive", "in_place", {"phase": "fwdbwd"}),
        ("torch-naive", "hiding", {"dropout": 0.1}),
    ],
    ids=str,
)
def test_the_built_ins_are_right(file, backend, name, values):
    options = {"compile": "off"} if backend == "torch-flex" else {}
    assert fault_of(backend, case_of(score_mod=f"{file}:{name}", **values), **options) is None


@pytest.mark.parametrize(
    ("cause", "misuse"),
    [
        ("score_mod ignored", lambda mod, s, *indices: s),
        ("score_mod applied before the scale", lambda mod, s, *indices: mod(s * 4, *indices) / 4),
        ("score_mod gets q_idx and kv_idx swapped", lambda mod, s, b, h, i, j: mod(s, b, h, j, i)),
        ("score_mod's derivative left out", lambda mod, s, *indices: s + (mod(s, *indices) - s).detach()),
    ],
)
def test_its_usual_mistakes_are_named(file, cause, misuse):
    case = case_of(score_mod=f"{file}:learnt", kv_heads=4, phase="fwdbwd")
    indices = torch.meshgrid(*map(torch.arange, (2, 4, 40, 40)), indexing="ij")
    plugin = plugin_of(lambda case: lambda q, k, v: misuse(case.score_mod, q @ k.mT / 4, *indices).softmax(-1) @ v)
    assert fault_of(plugin, case).startswith(cause)


@pytest.mark.parametrize("bug", [None, "bottom-right q_idx", "slope at the unscaled score"])
def test_the_suites_mod_shows_a_shifted_index_and_a_misplaced_derivative(bug):
    case = suite({}, find_device("cpu"))["score_mod"][-1]
    b, h, i, j = torch.meshgrid(*map(torch.arange, (case.batch, case.heads, case.seq, case.kv_seq)), indexing="ij")

    def run(q, k, v):
        scores = q @ k.repeat_interleave(case.group, 1).mT * case.scale
        logits = case.score_mod(scores, b, h, case.mask.position(i) if bug == "bottom-right q_idx" else i, j)
        if bug == "slope at the unscaled score":
            other = case.score_mod(scores / case.scale, b, h, i, j) * case.scale
            logits = logits.detach() + (other - other.detach())
        return logits.where(case.mask.visible(b, h, i, j), -torch.inf).softmax(-1) @ v.repeat_interleave(case.group, 1)

    assert (fault_of(plugin_of(lambda case: run), case) is None) == (bug is None)


def scaling_q_first(change):
    """Rounded as a flash kernel is."""

    def run(q, k, v):
        weights = change((q * q.shape[-1] ** -0.5).float() @ k.float().mT).softmax(-1)
        return weights.to(v.dtype) @ v

    return plugin_of(lambda case: run)


@pytest.mark.parametrize("name", ["capped", "clamped"])
def test_a_mod_that_changes_only_large_scores_must_not_be_ignored(file, name):
    case = case_of(score_mod=f"{file}:{name}", kv_heads=4, dtype="bfloat16")
    assert fault_of(scaling_q_first(lambda scores: scores), case).startswith("score_mod ignored")


@pytest.mark.parametrize("name", ["capped", "clamped", "rectified"])
def test_a_right_kernel_passes_although_rounding_moves_a_score_past_a_kink(file, name):
    case = case_of(score_mod=f"{file}:{name}", kv_heads=4, seq=100, head_dim=32, dtype="bfloat16", phase="fwdbwd")
    assert fault_of(scaling_q_first(lambda scores: case.score_mod(scores, 0, 0, 0, 0)), case) is None


@pytest.mark.parametrize(
    ("name", "values", "error", "cause"),
    [
        ("absent", {}, InputError, "absent"),
        ("factory", {}, InputError, "mine = factory"),
        ("branching", {}, CaseCodeError, "raised RuntimeError.*torch.where"),
        ("boolean", {}, CaseCodeError, "use --mask"),
        ("undefined", {}, CaseCodeError, "gives NaN"),
        ("positive", {"dropout": 0.1}, CaseCodeError, "hides keys by their score"),
        ("learnt", {"seq": 60}, CaseCodeError, "tables must cover"),
    ],
)
def test_a_bad_one_is_blamed_and_not_the_backend(file, name, values, error, cause):
    with pytest.raises(error, match=cause):
        fault_of("torch-naive", case_of(score_mod=f"{file}:{name}", **values))


def test_the_id_follows_the_code_and_not_its_path(file, tmp_path):
    (moved := tmp_path / "moved.py").write_text("# a comment\n" + MODS)
    (edited := tmp_path / "edited.py").write_text(MODS.replace("/ 8", "/ 9"))
    first, same, other = (case_of(score_mod=f"{path}:plain") for path in (file, moved, edited))
    assert first.id == same.id != other.id != changed(other, score_mod=None).id
