"""attnbench from Python."""

import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import attnbench
from attnbench.ui.api.functions import plugin_file
from attnbench.ui.terminal.progress import Display
from support import RIGHT_NUMPY, ROOT

SHAPE = {"device": "cpu", "batch": 1, "heads": 2, "head_dim": 16}


@pytest.fixture(autouse=True)
def _in_the_box(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    for name in ("ATTNBENCH_LOCK_DIR", "ATTNBENCH_CACHE_DIR"):
        monkeypatch.setenv(name, box.env[name])


def plain(q, k, v, scale=None):
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[-1] ** -0.5)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def test_names_files_and_functions_share_a_table(box):
    def knows_its_process(case):
        attnbench.note(detail=str(os.getpid()))
        return plain

    def swapped(q, k, v):
        return plain(*(x.swapaxes(1, 2) for x in (q, k, v))).swapaxes(1, 2)

    def dies(q, k, v):
        np.zeros(1)
        os._exit(3)

    box.write("backends/named.py", RIGHT_NUMPY)
    file = box.folder / box.write("filed.py", RIGHT_NUMPY)
    functions = [knows_its_process, attnbench.Function(swapped, layout="BSHD"), lambda q, k, v: plain(q, k, v, 1), dies]
    table = attnbench.compare(["named", file, *functions], seq=["24"], dtype=np.float32, **SHAPE)
    assert table.groupby("backend").status.agg(set).to_dict() == {
        **{name: {"ok"} for name in ("named", "filed", "knows_its_process", "swapped")},
        "lambda": {"wrong"},
        "dies": {"crashed"},
    }
    assert str(os.getpid()) not in set(table.detail.dropna()) != set()
    assert table.peak_mem_mib.dtype == float

    saved, as_pandas_reads_it = attnbench.load(table.attrs["path"]), pd.read_csv(table.attrs["path"])
    assert list(saved.columns) == list(as_pandas_reads_it.columns) == list(table.columns)
    np.testing.assert_array_equal(saved.time_ms, as_pandas_reads_it.time_ms)
    np.testing.assert_allclose(table.time_ms.sort_values(), saved.time_ms.sort_values(), rtol=1e-5)


def test_a_notebook_cell_runs_with_its_source(box):
    cell = """
import inspect, attnbench, numpy
def mine(case):
    attnbench.note(detail=inspect.getsource(attend).split("(")[0])
    return attend
def attend(q, k, v):
    weights = numpy.exp((scores := q @ k.swapaxes(2, 3) / 4) - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v
print(attnbench.compare(mine, seq=8, head_dim=16, device="cpu").iloc[0].to_json())
"""
    pytest.importorskip("IPython")
    script = "import sys; from IPython import InteractiveShell as S; S().run_cell(sys.argv[1]).raise_error()"
    env = box.env | {"IPYTHONDIR": str(box.folder)}
    row = json.loads(subprocess.check_output([sys.executable, "-c", script, cell], env=env))
    assert (row["status"], row["framework"], row["detail"]) == ("ok", "numpy", "def attend")


def test_a_function_that_uses_numpy_beside_another_framework_belongs_to_that_framework():
    torch = pytest.importorskip("torch")
    source = plugin_file(attnbench.Function(lambda q, k, v: torch.tanh(q) * np.pi)).read_text()
    assert "FRAMEWORK = 'torch'" in source


def test_check_is_one_line_of_a_test(box):
    narrow = {"phase": "fwd", "seq": 9, "kv_seq": 9, "mask": "none", "dtype": "float32", "kv_heads": 2, **SHAPE}
    assert attnbench.check(plain, **narrow) > 1
    absent = box.write("absent.py", RIGHT_NUMPY, "import not_there")
    with pytest.raises(AssertionError, match=r"(?s)lambda failed.*no scale") as raised:
        attnbench.check([lambda q, k, v: plain(q, k, v, 1), absent], **narrow)
    raised.match(r"absent passed no case.*unavailable")
    assert not (box.folder / "results").exists()


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attnbench.compare("torch-spda"), "Did you mean 'torch-sdpa'"),
        (lambda: attnbench.compare(plain, seqq=8), "Did you mean 'seq'"),
        (lambda: attnbench.compare(plain, seq=0), "seq: 0 is not"),
        (lambda: attnbench.compare(plain, seed=1.5), "whole number"),
        (lambda: attnbench.compare([lambda q, k, v: np.sin(q), lambda q, k, v: np.cos(q)]), "name='other'"),
        (lambda: attnbench.compare(plain, gpu="z9000"), "z9000: found"),
        (lambda: attnbench.check(plain, gpu="z9000"), "z9000: found"),
        (lambda: attnbench.compare(plain, gpu=100), "give a string"),
        (lambda: attnbench.compare(3), "is not a backend"),
        (lambda: attnbench.compare(lambda q, k, v: q), "which framework"),
        (lambda: attnbench.compare(lambda q, k, v: LOCK), "cannot be sent"),
        (lambda: attnbench.compare(plain, python="python3"), "Give a dict"),
        (lambda: attnbench.load("nowhere.csv"), "nowhere.csv"),
    ],
)
def test_bad_input_is_a_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_all_variants_adds_the_optional_ones_and_the_references_wait_is_shown_as_its_own(box, monkeypatch):
    shown = []
    monkeypatch.setattr(Display, "activity", lambda _, text: shown.append(text))
    box.write("mine.py", RIGHT_NUMPY)
    scenario = box.write("s.toml", 'variants = [{ backend = "mine", name = "extra", optional = true }]')
    table = attnbench.compare("mine.py", scenario=scenario, all_variants=True, seq=[8, 16], **SHAPE)
    assert list(table.variant) == ["extra"] * 2
    assert [text.split()[0] for text in shown[-6:]] == ["computing", "checking", "timing"] * 2


def test_load_joins_files():
    paths = [*(ROOT / "tests/release/4921d4e/results").glob("h100-*.csv"), "copy.csv"]
    shutil.copy(paths[0], "copy.csv")
    assert len(attnbench.load(*paths)) == len(attnbench.load(paths)) == sum(len(pd.read_csv(path)) for path in paths)


def test_a_switch_that_an_older_file_lacks_is_false():
    table = attnbench.load(ROOT / "tests/release/4921d4e/results/h100-default.csv")
    assert len(table[~table.sinks]) == len(table)


def test_a_function_takes_its_helpers_as_they_are_now_and_only_its_own_options(box, monkeypatch):
    box.write("my_helpers.py", RIGHT_NUMPY, "WORD = 'as saved'")
    monkeypatch.syspath_prepend(box.folder)
    import my_helpers

    my_helpers.WORD = "as changed"

    def mine(case, times=1, rest="!"):
        attnbench.note(detail=my_helpers.WORD * times + rest)
        return my_helpers.attention

    other = box.write("other.py", RIGHT_NUMPY, "def prepare(case, block): return run")
    table = attnbench.compare([mine, other], options={"times": (1, 0), "block": 8}, seq=16, **SHAPE)
    assert list(table.status) == ["ok"] * 3, table.reason
    assert list(table.detail[:2]) == ["as changed!", "!"]
