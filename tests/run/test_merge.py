"""`--shard` and `merge`, and what `--slurm` refuses before it submits."""

import itertools
import shutil

import pandas as pd
import pytest

from attnbench.errors import InputError
from attnbench.run.cluster.merge import merge
from attnbench.run.cluster.parameters import job_parameters, overruled_variables
from attnbench.runtime.devices import stand_ins
from sharing import FOUR_CASES, GATED
from stored_rows import invoke, work_in
from support import Sandbox

RUN = ("gated.toml", *FOUR_CASES)


def compare(*arguments):
    return invoke("compare", "--device", "cpu", *arguments).exit_code


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("shards"))
    box.plugin("first")
    box.plugin("second")
    box.write("gated.toml", GATED)
    with pytest.MonkeyPatch.context() as monkeypatch:
        work_in(box, monkeypatch)
        for number in (1, 2):
            assert compare(*RUN, "--shard", f"{number}/2", "--out", f"{number}.csv") == 0
    assert not list(box.folder.glob("*.verdict.json"))
    return box


@pytest.fixture
def copy(shards, box, monkeypatch):
    """A copy of the shards to resume, in the current folder."""
    for name in ("first.py", "second.py", "gated.toml", "1.csv", "2.csv"):
        shutil.copy(shards.folder / name, box.folder)
    work_in(box, monkeypatch)
    return box


def cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_merged_shards_are_the_whole_run_and_only_that_has_a_verdict(copy):
    with pytest.raises(InputError, match="not a shard"):
        compare(*RUN, "--shard", "1/2", "--require-gates", "--out", "no.csv")
    assert invoke("merge", "2.csv", "1.csv", "1.csv", "--out", "all.csv").exit_code == 0
    merged = pd.read_csv("all.csv")
    assert sorted(zip(merged.seq, merged.backend, strict=True)) == grid((8, 16, 24, 32))
    assert compare(*RUN, "--resume", "--require-gates", "--report", "--out", "all.csv") == 0
    assert pd.read_csv("all.csv").equals(merged)
    assert "Gates of all.csv against first: PASS" in (copy.folder / "all.html").read_text()
    assert (copy.folder / "all.verdict.json").exists()
    assert invoke("merge", "1.csv", "--partial", "--out", "all.csv", "--overwrite").exit_code == 0
    assert not (copy.folder / "all.verdict.json").exists()


@pytest.mark.parametrize(
    ("rows", "column", "value", "message"),
    [
        (slice(None), "shards", "3", "shards is 2"),
        (slice(None), "scenario", "other", "scenario is gated"),
        (slice(None), "plan_digest", "d0", "given different cases"),
        (slice(None), "seed", "1", "seed is 0"),
        (slice(None), "tolerance", "0.05", "tolerance is empty in .*, and 0.05"),
        (slice(None), "environment", '{"python": "/other"}', "environment of first"),
        (slice(None), "options", '{"block": 2}', "options of first"),
        (slice(None), "device", "Another GPU", "different devices or drivers"),
        (slice(None), "driver", "999.1", "with driver 999.1"),
        (slice(None), "plugin_digest", "abc", "plugin_digest of first"),
        (slice(None), "versions", "numpy=0", "versions of first"),
        (slice(None), "cache", "cold", "cold cache"),
        ([1, 3], "backend", "third", "the backend third"),
        ([0], "device_uuid", "another", "split over GPUs"),
    ],
)
def test_parts_of_different_runs_are_refused(shards, tmp_path, rows, column, value, message):
    table = cells(shards.folder / "2.csv")
    table.loc[rows, column] = value
    table.to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(InputError, match=message):
        merge([shards.folder / "1.csv", tmp_path / "2.csv"], tmp_path / "out.csv", True, False, print)
    assert not (tmp_path / "out.csv").exists()


def test_conflicting_rows_are_refused(shards, tmp_path):
    cells(shards.folder / "1.csv").assign(samples="1").to_csv(tmp_path / "again.csv", index=False)
    with pytest.raises(InputError, match=r"conflicting rows for first .* samples"):
        merge([shards.folder / "1.csv", tmp_path / "again.csv"], tmp_path / "out.csv", True, False, print)


def test_gaps_are_named_and_nothing_is_overwritten_unasked(shards, tmp_path):
    short, out, warnings = tmp_path / "short.csv", tmp_path / "out.csv", []
    cells(shards.folder / "2.csv")[:3].to_csv(short, index=False)
    with pytest.raises(InputError, match="missing shard 1/2; shard 2/2 is incomplete, with 3 of 4 rows"):
        merge([short], out, False, False, print)
    merge([short], out, True, False, warnings.append)
    assert "missing shard 1/2" in warnings[0]
    with pytest.raises(InputError, match="--overwrite"):
        merge([shards.folder / "1.csv"], out, True, False, print)
    assert len(cells(out)) == 3
    merge([shards.folder / "1.csv", out], out, True, True, print)
    assert len(cells(out)) == 7


def test_of_very_many_missing_shards_only_the_first_are_listed(shards, tmp_path):
    cells(shards.folder / "2.csv").assign(shards="999999999").to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(InputError, match=r"shard 1/999999999, 3/9.*, 17/999999999 and 999,999,982 more\."):
        merge([tmp_path / "2.csv"], tmp_path / "out.csv", False, False, print)


def test_shards_of_a_machine_with_two_models_of_gpu_merge(copy):
    table = cells("2.csv")
    table.loc[table.seq == table.seq[0], "device"] = "Another GPU"
    table.to_csv("2.csv", index=False)
    assert merged(copy, "1.csv", "2.csv") == (grid((8, 16, 24, 32)), "")


def test_a_users_note_on_one_copy_of_a_row_is_kept(copy):
    cells("1.csv").assign(note="look").to_csv("noted.csv", index=False)
    for names in itertools.permutations(["1.csv", "noted.csv"]):
        merged(copy, *names, "2.csv")
        assert list(cells("all.csv").note) == ["look"] * 4 + [""] * 4


def resume(number, lengths, *options):
    assert compare(*RUN[:-1], lengths, "--shard", f"{number}/2", "--resume", *options, "--out", f"{number}.csv") == 0


def merged(box, *names, partial=False):
    """The rows' lengths and backends, and the warnings."""
    warnings = []
    rows = merge([box.folder / name for name in names], box.folder / "all.csv", partial, True, warnings.append)
    return sorted((row["seq"], row["backend"]) for row in rows), " ".join(warnings)


def grid(lengths, backends=("first", "second")):
    return list(itertools.product(lengths, backends))


def test_shards_of_different_cases_are_refused_until_both_have_the_same(copy):
    resume(2, "8,16,24,32,40")  # the longest case goes to shard 1, which moves the others
    with pytest.raises(InputError, match="different cases"):
        merged(copy, "1.csv", "2.csv", partial=True)
    assert not (copy.folder / "all.csv").exists()

    resume(1, "40,32,24,16,8")
    rows, warnings = merged(copy, "1.csv", "2.csv")
    assert rows == grid((8, 16, 24, 32, 40))
    assert "moved to another shard" in warnings

    cells(copy.folder / "1.csv")[:-1].to_csv(copy.folder / "short.csv", index=False)
    with pytest.raises(InputError, match="shard 1/2 is incomplete"):  # its leftovers do not make up for the row
        merged(copy, "short.csv", "2.csv")


def test_a_resume_with_nothing_to_measure_mends_a_shard(copy):
    before = cells(copy.folder / "2.csv")
    before.assign(plan_digest="d0", shard_rows="6").to_csv(copy.folder / "2.csv", index=False)
    resume(2, RUN[-1])
    assert cells(copy.folder / "2.csv").equals(before)


def test_a_leftover_that_no_other_shard_has_is_kept(copy):
    table = cells(copy.folder / "2.csv")
    dropped = table[:1].assign(case_id="c0", seq="64", plan_digest="d0", shard_rows="0")
    pd.concat([dropped, table]).to_csv(copy.folder / "2.csv", index=False)
    assert merged(copy, "1.csv", "2.csv") == ([*grid((8, 16, 24, 32)), (64, "first")], "")


def test_shards_gain_a_backend_and_still_merge_with_their_earlier_copy(copy):
    merged(copy, "1.csv", partial=True)
    resume(1, RUN[-1], *copy.plugin("third", "DEVICES = ('cuda',)"))
    with pytest.raises(InputError, match="the backend third"):
        merged(copy, "1.csv", "2.csv")
    resume(2, RUN[-1], "--backend", "third.py")
    assert merged(copy, "all.csv", "1.csv", "2.csv") == (grid((8, 16, 24, 32), ("first", "second", "third")), "")
    assert set(cells(copy.folder / "all.csv").shard_rows) == {"6"}


def test_a_merged_file_that_is_filled_and_extended_is_a_whole_run(copy):
    merged(copy, "1.csv", partial=True)
    assert compare(*RUN[:-1], "8,16,24,32,40", "--resume", "--out", "all.csv") == 0
    assert set(cells("all.csv").shard) == {""}
    assert merged(copy, "1.csv", "all.csv") == (grid((8, 16, 24, 32, 40)), "")


def test_a_shard_resumed_with_some_backends_still_owes_the_others(copy):
    cells(copy.folder / "2.csv")[:-1].to_csv(copy.folder / "2.csv", index=False)
    resume(2, RUN[-1], "--backend", "first.py")
    with pytest.raises(InputError, match="3 of 4 rows"):
        merged(copy, "1.csv", "2.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--shard", "0/2"), "from 1 to N"),
        (("--shards", "2"), "need --slurm"),
        (("--slurm", "--shards", "5"), "at most 4"),
        (("--slurm", "--device", "cuda:x"), "cuda:N"),
        (("--slurm", "--gpu", "h100"), "sbatch is not on PATH"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(copy, monkeypatch, arguments, message):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=message):
        invoke("compare", *RUN, *arguments, "--out", "no.csv")
    assert not list(copy.folder.glob("no.*"))


@pytest.mark.parametrize("setting", ["comment=a\ntouch ran", "a b=c", "time=", "array=1-9", "out=x"])
def test_sbatch_settings_that_would_break_the_script_are_refused(setting):
    with pytest.raises(InputError, match="--sbatch"):
        job_parameters([setting], stand_ins(None, None))


def test_a_job_asks_for_its_gpus_unless_the_user_does():
    assert job_parameters([], stand_ins("cuda:0,cuda:1", None))["gres"] == "gpu:2"
    assert "gres" not in job_parameters(["gpus=h100:1"], stand_ins("all", None))
    assert "gres" not in job_parameters([], stand_ins("cpu", None))


def test_sbatch_variables_yield_only_to_what_is_given(monkeypatch):
    for name in ("GPUS", "PARTITION", "MEM_PER_CPU", "TIMELIMIT", "TIME_MIN", "ACCOUNT"):
        monkeypatch.setenv(f"SBATCH_{name}", "1")
    assert "gres" not in job_parameters([], stand_ins(None, None))
    overruled = overruled_variables(["gres=gpu:2", "part=long", "mem=8G", "time=5"])
    assert set(overruled) == {"SBATCH_GPUS", "SBATCH_PARTITION", "SBATCH_MEM_PER_CPU", "SBATCH_TIMELIMIT"}
