"""`--inputs`: files as users save them, and files that must be refused."""

import os
import re

import numpy as np
import pytest
import safetensors.torch
import torch

import attnbench
from attnbench.errors import InputError
from attnbench.operators.grid import parse_options
from attnbench.plan.sources import CaseSource

Q, K, V = np.random.default_rng(0).standard_normal((3, 2, 4, 12, 8), "float32")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cases(inputs, **options):
    grid = parse_options({name: [value] for name, value in (options | {"inputs": inputs}).items()})
    return CaseSource(overrides=grid).resolve("cpu", "float32")[1].cases


def test_a_file_fixes_the_shape_and_gives_the_other_defaults():
    tensors = {"q": Q[:, :, :5], "k": K[:, :2], "v": V[:, :2, :, :6]}
    tensors = {name: torch.tensor(x).transpose(1, 2).bfloat16().contiguous() for name, x in tensors.items()}
    safetensors.torch.save_file(tensors, "a.safetensors", {"layout": "bshd", "mask": "causal", "scale": "0.25"})
    (case,) = cases("a.safetensors")
    sizes = (case.batch, case.heads, case.kv_heads, case.seq, case.kv_seq, case.head_dim, case.value_dim)
    assert (sizes, case.dtype, case.mask, case.scale) == ((2, 4, 2, 5, 12, 8, 6), "bfloat16", "causal", 0.25)
    (other,) = cases("a.safetensors", dtype="fp16", mask="none", seq="5")
    assert (other.dtype, other.mask) == ("float16", "none")


@pytest.mark.parametrize(
    ("entries", "mask"),
    [({"causal": True}, "causal"), ({"is_causal": 1}, "causal"), ({"causal": False}, "none"), ({"out": 0}, "none")],
)
def test_a_causal_flag_is_used_and_a_saved_result_is_not(entries, mask):
    np.savez("a.npz", q=Q, k=K, v=V, **entries)
    qkv = {name: torch.tensor(Q) for name in "qkv"}
    safetensors.torch.save_file(qkv | {name: torch.tensor(x) for name, x in entries.items()}, "b.safetensors")
    safetensors.torch.save_file(qkv, "c.safetensors", {name: str(x) for name, x in entries.items()} | {"format": "pt"})
    assert [cases(name)[0].mask for name in ("a.npz", "b.safetensors", "c.safetensors")] == [mask] * 3


def test_an_unknown_tensor_or_setting_of_a_safetensors_file_is_refused():
    qkv = {name: torch.tensor(Q) for name in "qkv"}
    for tensors, metadata in (({"slopes": torch.ones(4)}, {}), ({}, {"slopes": "true"})):
        safetensors.torch.save_file(qkv | tensors, "a.safetensors", metadata or None)
        with pytest.raises(InputError, match="entry `slopes`"):
            cases("a.safetensors")


def test_the_id_follows_the_content_and_a_folder_is_read_in_order(tmp_path):
    (tmp_path / "all").mkdir()
    for name, v in (("10", V), ("2", -V), ("copy", V)):
        np.savez(f"all/{name}.npz", q=Q, k=K, v=v)
    (tmp_path / "all/copy.npz").write_bytes((tmp_path / "all/10.npz").read_bytes())
    assert [case.inputs for case in cases("all")] == ["all/2.npz", "all/10.npz"]
    assert cases("all/copy.npz")[0].id == cases("all/10.npz")[0].id


def test_scenarios_and_shape_lists_find_files_beside_themselves(tmp_path):
    (tmp_path / "sub").mkdir()
    np.savez("sub/a.npz", q=Q, k=K, v=V)
    (tmp_path / "sub/s.toml").write_text('[grid]\ninputs = "a.npz"')
    (tmp_path / "sub/s.csv").write_text("inputs,mask\na.npz,causal\n")
    for source in (CaseSource("sub/s.toml"), CaseSource(shapes=tmp_path / "sub/s.csv")):
        assert [case.seq for case in source.resolve("cpu", "float32")[1].cases] == [12]


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"v": None}, {}, "no array v"),
        ({"k": K[:, :3]}, {}, "do not fit together"),
        ({"k": K[..., :4]}, {}, "do not fit together"),
        ({"bias": np.zeros((1, 3, 12, 12))}, {}, "do not fit together"),
        ({"q": Q[0]}, {}, "Give it 4 axes"),
        ({"q": Q[:0]}, {}, "none of them empty"),
        ({"q": Q * np.nan}, {}, "NaN"),
        ({"q": Q.astype(int)}, {}, "q is int64"),
        ({"q": np.array([{}])}, {}, "holds more than arrays"),
        (dict.fromkeys("qkv", np.zeros((1, 256, 8, 4))), {}, "layout cannot be inferred"),
        ({"layout": "NHD"}, {}, "BHSD or BSHD"),
        ({"mask": "custom:evil.py:f"}, {}, "nothing in such a file is run"),
        ({"mask": np.tri(12, dtype=bool)}, {}, "`mask` is an array"),
        ({"attn_mask": np.tri(12, dtype=bool)}, {}, "entry `attn_mask`.*save it as `bias`"),
        ({"attn_bias": Q}, {}, "entry `attn_bias`.*If it is `bias`"),
        ({"sm_scale": 0.5}, {}, "entry `sm_scale`.*If it is `scale`"),
        ({"window_size": (3, 0)}, {}, "entry `window_size`"),
        ({"causal": True, "q": Q[:, :, :5]}, {}, "`causal` is ambiguous"),
        ({"is_causal": False, "mask": "causal"}, {}, "`is_causal` disagrees"),
        ({"causal": "maybe"}, {}, "its `causal`"),
        ({"scale": [1, 2]}, {}, "single value"),
        ({"scale": "big"}, {}, "its scale"),
        ({"k": K * 1e6}, {"dtype": "fp16"}, "too large for float16"),
        ({}, {"seq": "13"}, "Remove --seq"),
        ({}, {"page_size": "4"}, "dense batch"),
        ({}, {"logit_gain": "4"}, "gives the values"),
    ],
)
def test_what_cannot_be_used_is_refused(arrays, options, message):
    np.savez("a.npz", **{name: x for name, x in ({"q": Q, "k": K, "v": V} | arrays).items() if x is not None})
    with pytest.raises(InputError, match=message):
        cases("a.npz", **options)


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
@pytest.mark.parametrize(("size", "message"), [(0, "damaged"), (500, "damaged"), (9 << 30, "8 GiB at most")])
def test_a_damaged_or_huge_file_is_refused(name, size, message):
    np.savez("a.npz", q=Q, k=K, v=V)
    safetensors.torch.save_file({name: torch.tensor(Q) for name in "qkv"}, "a.safetensors")
    os.truncate(name, size)
    with pytest.raises(InputError, match=message):
        cases(name)


def test_backends_get_the_very_values_and_a_failure_on_them_is_reproduced(box, monkeypatch):
    np.savez("a.npz", q=Q, k=K, v=V + 100)
    source = """
        def run(q, k, v):
            return attention(q, k, v.clip(-50, 50))
    """
    clipped = box.plugin("clipped", source)
    outcome = box.compare(*clipped, *box.plugin("fine"), "--inputs", "a.npz")
    assert outcome.rows.status.to_dict() == {"clipped": "wrong", "fine": "ok"}
    said = box.run("repro", "out.csv", "clipped", "--out", "bug.py")
    assert "no script" in said.err
    assert re.search("^attnbench .*--inputs a.npz", said.out, re.MULTILINE)
    monkeypatch.setenv("ATTNBENCH_LOCK_DIR", str(box.folder))
    with pytest.raises(AssertionError, match="clipped failed") as raised:
        attnbench.check(["clipped.py", "fine.py"], inputs="a.npz", device="cpu")
    assert not re.search("^fine ", str(raised.value), re.MULTILINE)
