"""`compare --slurm` against a real Slurm. Run by `make test-slurm`."""

import ipaddress
import json
import signal

import pandas as pd
import pytest

from one_node_slurm import drain, one_node_slurm
from sharing import FOUR_CASES, GATED, HANGS, REFUSES, running, statuses
from support import wait_until

pytestmark = pytest.mark.slurm
ON_SLURM = ("compare", "--slurm", "--device", "cpu", "--out", "out.csv")
TWO_CASES = (*FOUR_CASES[:-1], "8,32")


@pytest.fixture(scope="module")
def slurm():
    with one_node_slurm() as cluster:
        yield cluster


@pytest.fixture
def box(box, slurm):
    box.env |= slurm.variables
    yield box
    drain(slurm)


def submissions(box):
    return len(list(box.folder.glob("out.logs/slurm/*_submitted.pkl")))


def test_the_cluster_listens_on_loopback_only(slurm):
    addresses = slurm.listening()
    assert len(addresses) >= 2
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)


def test_a_run_with_a_killed_job_has_the_cases_and_statuses_of_a_local_one(box, slurm):
    backends = (
        *box.plugin("right"),
        *box.plugin("slow", HANGS.format(seq=32)),
        *box.plugin("wrong", "def run(q, k, v): return v"),
        *box.plugin("picky", REFUSES),
    )
    local = box.compare(*backends, *FOUR_CASES, out="local.csv").table
    assert set(local.status) == {"ok", "wrong", "unsupported"}
    box.write("hang", "")
    with running(box, *ON_SLURM, "--shards", "2", "--report", *backends, *FOUR_CASES) as command:
        wait_until((box.folder / "hanging").exists)
        before = pd.concat(map(pd.read_csv, box.folder.glob("out.logs/shard-*.csv")))
        (box.folder / "hang").unlink()
        slurm.ask("scancel", (box.folder / "hanging").read_text())
        out, err = command.communicate(timeout=120)
    assert command.returncode == 0, err
    merged = pd.read_csv(box.folder / "out.csv")
    assert statuses(merged) == statuses(local)
    assert set(merged.shard) == {1, 2}
    assert "resuming shard" in err
    assert submissions(box) == 3
    kept = before[before.status == "ok"].time_ms
    assert len(kept) and set(kept) <= set(merged.time_ms)  # not measured again
    assert "8 ok" in out
    assert (box.folder / "out.html").exists()


def test_ctrl_c_cancels_the_jobs_and_resume_ends_with_one_verdict(box, slurm):
    box.plugin("first")
    box.plugin("second", HANGS.format(seq=32))
    arguments = (*ON_SLURM, box.write("gated.toml", GATED), *FOUR_CASES, "--require-gates")
    box.write("hang", "")
    # The job that hangs has finished a case before, so some rows are saved however far the other job has got.
    with running(box, *arguments, "--shards", "2") as command:
        wait_until((box.folder / "hanging").exists)
        command.send_signal(signal.SIGINT)
        _, err = command.communicate(timeout=120)
    assert command.returncode == 130, err
    assert not slurm.jobs()
    before = pd.read_csv(box.folder / "out.csv")
    assert 0 < len(before) < 8
    assert set(before.status) == {"ok"}
    assert not list(box.folder.rglob("*.verdict.json"))

    (box.folder / "hang").unlink()
    assert box.run(*arguments, "--resume", "--shards", "1").code == 0
    after = pd.read_csv(box.folder / "out.csv")
    assert list(after.status) == ["ok"] * 8
    assert set(before.time_ms) <= set(after.time_ms)
    (verdict,) = box.folder.rglob("*.verdict.json")
    (gate,) = json.loads(verdict.read_text())["backends"]["second"]["variants"]["default"]["gates"]
    assert set(gate["values"]) == set(after.case_id)

    so_far = submissions(box)
    assert box.run(*arguments, "--resume").code == 0
    assert submissions(box) == so_far

    longer = ["8,16,24,32,40" if word == FOUR_CASES[-1] else word for word in arguments]
    assert box.run(*longer, "--resume", "--shards", "3").code == 0
    assert submissions(box) == so_far + 1
    assert box.run("merge", "out.csv", "--out", "merged.csv").code == 0
    merged = pd.read_csv(box.folder / "merged.csv")
    assert (len(merged), set(merged.shard), merged.plan_digest.nunique()) == (10, {1, 2, 3}, 1)
    assert set(after.time_ms) <= set(merged.time_ms)


def test_jobs_that_outlive_the_command_are_not_doubled_and_their_rows_are_kept(box, slurm):
    arguments = (*ON_SLURM, "--shards", "1", *box.plugin("slow", HANGS.format(seq=32)), *TWO_CASES)
    box.write("hang", "")
    with running(box, *arguments) as command:
        wait_until((box.folder / "hanging").exists)
        command.kill()
    (job,) = slurm.jobs()
    assert f"scancel {job}" in box.run(*arguments, "--resume").err
    drain(slurm)
    (box.folder / "hang").unlink()
    (time_ms,) = pd.read_csv(box.folder / "out.logs/shard-1-of-1.csv").time_ms
    assert "Add --resume" in box.run(*arguments).err
    assert box.run(*arguments, "--resume").code == 0
    after = pd.read_csv(box.folder / "out.csv")
    assert (list(after.status), after.time_ms[0]) == (["ok", "ok"], time_ms)


def test_a_job_without_a_gpu_fails_once_and_does_not_use_the_cpu(box):
    box.write("out.csv", "earlier results")
    resources = ("--sbatch", "gres=none", "--sbatch", "cpus-per-task=1")
    box.env["CUDA_VISIBLE_DEVICES"] = ""
    outcome = box.run("compare", "--slurm", "--out", "out.csv", "--overwrite", *resources, *box.plugin("a"), *TWO_CASES)
    assert outcome.code == 2
    assert "the job has no cuda device" in outcome.err.splitlines()[-1]
    assert submissions(box) == 2
    assert (box.folder / "out.csv").read_text() == "earlier results"


def test_a_shard_whose_jobs_always_die_is_given_up(box):
    fatal = box.plugin("fatal", "import psutil\npsutil.Process().parent().parent().kill()")
    outcome = box.run(*ON_SLURM, *fatal, "--seq", "8")
    assert outcome.code == 1
    assert "shard 1/1: 3 jobs in a row" in outcome.err
    assert submissions(box) == 3


def test_what_sbatch_refuses_is_shown(box):
    outcome = box.run(*ON_SLURM, "--sbatch", "partition=absent", *box.plugin("a"), *TWO_CASES)
    assert outcome.code == 2
    assert "invalid partition" in outcome.err.lower()
    assert box.run(*ON_SLURM, "--sbatch", "colour=red", *box.plugin("a"), *TWO_CASES).code == 2


def test_text_stays_text_and_a_custom_mask_reaches_the_job(box, slurm):
    text = "it's $(touch ran) `touch ran`; #1"
    out = f"{text}/a b.csv"
    box.write("all.py", "def visible(b, h, i, j): return j >= 0")
    case = ("--seq", "8", "--mask", "custom:all.py:visible")
    outcome = box.compare("--slurm", "--sbatch", f"comment={text}", *box.plugin("a"), *case, out=out)
    assert list(outcome.table.status) == ["ok"]
    assert text in " ".join(slurm.ask("squeue", "--states=all", "--format=%k"))
    assert not (box.folder / "ran").exists()


def test_sbatch_options_beat_variables_and_other_variables_still_count(box, slurm):
    box.env |= {"SBATCH_TIMELIMIT": "77", "SBATCH_OUTPUT": "elsewhere.log", "SBATCH_JOB_NAME": "by-variable"}
    outcome = box.compare("--slurm", "--sbatch", "time=33", *box.plugin("a"), *TWO_CASES)
    assert list(outcome.table.status) == ["ok", "ok"]
    assert set(slurm.ask("squeue", "--states=all", "--noheader", "--name=by-variable", "--format=%l")) == {"33:00"}
    assert "SBATCH_TIMELIMIT" in outcome.err
    assert not (box.folder / "elsewhere.log").exists()
