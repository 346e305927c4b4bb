"""The names in `attnbench.__all__` take what they took, and do what they did."""

import inspect
import sys
from pathlib import Path

import numpy as np
import pytest
from released import frozen

import attnbench

SIGNATURES = frozen("signatures")
TINY = {"heads": 2, "seq": 6, "head_dim": 8, "device": "cpu"}
# `check` takes minutes unless every size is given.
NARROW = TINY | {
    "batch": 1,
    "kv_heads": 2,
    "kv_seq": 6,
    "value_dim": 8,
    "dtype": "float32",
    "mask": "none",
    "phase": "fwd",
}


def test_every_name_is_still_public():
    assert {*SIGNATURES, "Case", "Mask", "Unsupported"} <= set(attnbench.__all__)
    assert issubclass(attnbench.Unsupported, Exception)


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_parameter_keeps_its_name_place_and_default(name):
    signature, then = inspect.signature(getattr(attnbench, name)), SIGNATURES[name]
    signature.bind(**dict.fromkeys(then["required"]))  # nothing new is required
    signature.bind(**dict.fromkeys([*then["required"], *then["defaults"]]))
    bound = signature.bind(*then["positional"])
    assert [bound.arguments[parameter] for parameter in then["positional"]] == then["positional"]
    assert {parameter: repr(signature.parameters[parameter].default) for parameter in then["defaults"]} == then[
        "defaults"
    ]


def test_compare_takes_functions_and_files(project):
    def mine(q, k, v):
        weights = np.exp(q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5)
        return weights / weights.sum(-1, keepdims=True) @ v

    def prepare(case):
        def run(q, k, v):
            weights = np.exp(np.einsum("bihd,bjhd->bhij", q, k) * case.scale)
            return np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)

        return run

    scaled = attnbench.Function(prepare, name="scaled", framework="numpy", layout="BSHD", features=["scale"])
    table = attnbench.compare([mine, scaled, Path("plugins/cuda_only.py")], scale=[None, 0.25], **TINY)
    assert table.sort_values("scale").groupby("backend").status.agg(list).to_dict() == {
        "mine": ["unsupported", "ok"],
        "scaled": ["ok", "ok"],
        "cuda_only": ["unsupported", "unsupported"],
    }
    assert set(frozen("columns")) <= set(table.columns)
    assert list(table.time_ms > 0) == list(table.status == "ok")
    assert Path(table.attrs["path"]).resolve().parent == (project / "results/runs").resolve()
    assert len(attnbench.load(table.attrs["path"])) == 6


def test_compare_takes_every_keyword(project):
    (project / "out.csv").write_text("to be replaced")
    case = {
        "batch": 2, "heads": 4, "kv_heads": 2, "seq": 6, "kv_seq": 6, "head_dim": 8, "value_dim": 4, "dtype": "float32",
        "mask": "prefix-lm:2", "phase": "bwd", "scale": 0.5, "softcap": 9.0, "alibi": True, "lse": True,
        "stop_gradient": True, "precision": "tf32", "memory_layout": "bshd", "logit_gain": 2.0,
    }  # fmt: skip
    same = {"load": "sustained", "cache": "warm", "seed": 3, **case}
    keywords = same | {
        "options": {"mode": ["a", "b"]}, "tune": True, "all_variants": True, "device": "cpu", "gpu": None,
        "python": {"tuned": sys.executable}, "import_path": {"tuned": "site"}, "require": {"cuda_only": "numpy"},
        "install": True, "timeout": 99, "out": Path("out.csv"),
    }  # fmt: skip
    backends = ["plugins/tuned.py", "plugins/cuda_only.py"]
    table = attnbench.compare(backends, overwrite=True, **keywords)
    assert table[[*same, "timeout_s"]].to_dict("records") == [same | {"timeout_s": 99}] * 7
    assert len(attnbench.compare(backends, resume=True, **keywords)) == 7


def test_check_counts_the_cases_or_raises(project):
    environment = {"python": {"featured": sys.executable}, "import_path": {"featured": "site"}, "require": {}}
    passed = attnbench.check("plugins/featured.py", timeout=99, seed=3, install=False, **environment, **NARROW)
    assert isinstance(passed, int) and passed > 0
    with pytest.raises(AssertionError):
        attnbench.check(["plugins/lacking.py"], **NARROW)


@pytest.mark.parametrize(
    "call",
    [
        lambda: attnbench.compare("no-such-backend", **TINY),
        lambda: attnbench.compare("plugins/bare.py", no_such_keyword=1, **TINY),
        lambda: attnbench.compare("plugins/bare.py", batch=0, **TINY),
        lambda: attnbench.compare("plugins/bare.py", out="results/bare.csv", **TINY),
        lambda: attnbench.compare("plugins/bare.py", gpu="h100", **TINY),
        lambda: attnbench.compare("plugins/tuned.py", options={"mode": "c"}, **TINY),
        lambda: attnbench.compare("plugins/tuned.py", options={"exact": "perhaps"}, **TINY),
        lambda: attnbench.check("no-such-backend", **NARROW),
        lambda: attnbench.load("no-such-file.csv"),
        lambda: attnbench.load("shapes.csv"),
    ],
)
def test_bad_input_raises_value_error(project, call):
    with pytest.raises(ValueError):
        call()
