"""`attnbench profile`, on scripts whose attention is a stand-in for JAX's, which takes no time to import."""

import signal

import pandas as pd
import pytest

from support import wait_until

SCRIPT = """
import os, pathlib, sys, time
import numpy as np
from jax.nn import dot_product_attention

x = np.ones((1, 8, 2, 16), "float32")
for _ in range(3):
    dot_product_attention(x, x, x)
"""


def script(box, ending):
    box.write("jax/nn.py", "def dot_product_attention(query, key, value): return query")
    box.write("jax/__init__.py", "")
    return box.write("train.py", SCRIPT, ending)


def calls(box):
    return pd.read_csv(box.folder / "out/workload.csv")["calls"].tolist()


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("os._exit(5)", 5)])
def test_the_script_runs_as_it_does_by_hand(box, ending, status):
    name = script(box, f"print(__name__, sys.argv, flush=True); {ending}")
    outcome = box.run("profile", "--record-only", "--out", "out", name, "--out", "-h")
    assert (outcome.code, calls(box)) == (status, [3])
    assert outcome.out.startswith("__main__ ['train.py', '--out', '-h']\n")


def test_seconds_stops_a_long_job(box):
    script(box, "time.sleep(500)")
    assert box.run("profile", "--record-only", "--out", "out", "--seconds", "0.5", "-m", "train").code == 0
    assert calls(box) == [3]


def test_seconds_stops_the_other_ranks_too_and_they_write_nothing(box):
    box.env["RANK"] = "1"
    assert box.run("profile", "--out", "out", "--seconds", "0.1", script(box, "time.sleep(500)")).code == 0
    assert not (box.folder / "out").exists()


def test_ctrl_c_keeps_the_recording_and_lets_the_program_save_its_own_work(box):
    ending = """
    try:
        pathlib.Path("ready").touch()
        time.sleep(500)
    finally:
        time.sleep(1.5)
        pathlib.Path("checkpoint").touch()
    """
    with box.start("profile", "--out", "out", script(box, ending), start_new_session=True) as process:
        wait_until((box.folder / "ready").exists)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert (process.returncode, calls(box)) == (130, [3])
    assert (box.folder / "checkpoint").exists()


def test_a_script_that_fails_before_any_attention_overwrites_nothing(box):
    box.run("profile", "--record-only", "--out", "out", script(box, ""))
    box.write("out/results.csv", "earlier")
    assert box.run("profile", "--overwrite", "--out", "out", box.write("bad.py", "raise SystemExit(1)")).code == 1
    assert (calls(box), (box.folder / "out/results.csv").exists()) == ([3], True)


def test_attention_in_another_process_makes_the_share_unknown(box):
    ending = "import subprocess; len(sys.argv) > 1 or subprocess.call([sys.executable, __file__, 'child'])"
    assert (
        "share of the program is unknown"
        in box.run("profile", "--record-only", "--out", "out", script(box, ending)).out
    )
    assert pd.read_csv(box.folder / "out/workload.csv")["program_s"].isna().all()


def test_a_data_loaders_worker_does_not_take_the_recording(box):
    source = """
    import torch
    attend = lambda x: torch.nn.functional.scaled_dot_product_attention(*[torch.ones(1, 2, 8, 16)] * 3)
    for batch in torch.utils.data.DataLoader([0, 1], num_workers=1, collate_fn=attend):
        attend(batch), attend(batch)
    """
    outcome = box.run("profile", "--record-only", "--out", "out", box.write("train.py", source))
    assert (calls(box), "DataLoader" in outcome.out) == ([4], True)


def test_a_script_without_attention_is_told_what_that_suggests(box):
    outcome = box.run("profile", "--out", "out", box.write("train.py", ""))
    assert outcome.code == 0
    assert "eager" in outcome.out


def test_the_answer_starts_with_attentions_share(box):
    source = """
    import time, torch
    for _ in range(4):
        torch.nn.functional.scaled_dot_product_attention(*[torch.ones(1, 2, 8, 16)] * 3, torch.ones(8, 8).tril() > 0)
        time.sleep(0.1)
    """
    outcome = box.run("profile", "--out", "out", "--backend", "torch-sdpa-math", box.write("train.py", source))
    assert outcome.out.lstrip().startswith("Attention is ")
    rows = pd.read_csv(box.folder / "out/results.csv")
    assert rows[["backend", "status", "calls"]].to_numpy().tolist() == [
        ["torch-sdpa-math", "ok", 4],
        *[["torch-sdpa", "ok", 4]] * 2,
    ]
    assert rows["mask_path"].tolist()[1:] == ["native", "dense"]  # the last row is what the program calls
