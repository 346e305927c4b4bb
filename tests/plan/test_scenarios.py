"""Scenario files, options and plans."""

import json
import pickle
import re
import subprocess
import sys

import pytest

from attnbench.errors import InputError
from attnbench.operators.grid import parse_options
from attnbench.plan.plan import make_plan
from attnbench.plan.request import Request
from attnbench.plan.scenario import find_scenario, read_scenario
from attnbench.plan.sources import CaseSource
from attnbench.plan.workload import Workload
from attnbench.run.cluster.job import Resolved
from attnbench.runtime.devices import find_device
from stored_rows import invoke
from support import RIGHT_NUMPY, ROOT

CPU = find_device("cpu")


def plan_of(scenario, all_variants=False, **options):
    overrides = parse_options({name: [text] for name, text in options.items()})
    workload = Workload.of_grids(scenario.name, [grid | overrides for grid in scenario.grids], "float32")
    return make_plan(scenario, workload, Request(all_variants=all_variants), CPU)


@pytest.mark.parametrize(
    ("name", "cases", "contenders"),
    [
        ("jax-vs-torch", 16, 11),
        ("cutlass-vs-flash", 12, 7),
        ("flex-eager", 10, 3),
        ("flex-backward", 12, 2),
        ("prefix-action", 4, 4 + 12 + 12 - 1),
        ("decode", 16, 14),
        ("flash-paper", 36, 13),
        ("packed", 4, 13),
        ("training", 12, 10),
    ],
)
def test_size_of_each_built_in(name, cases, contenders):
    plan = plan_of(find_scenario(name, "cuda"))
    assert (len(plan.cases), len(plan.contenders)) == (cases, contenders)


def test_all_variants_and_overrides():
    assert len(plan_of(find_scenario("prefix-action", "cuda"), all_variants=True).contenders) == 4 + 144
    assert len(plan_of(find_scenario("default", "cuda")).cases) == 24
    cases = plan_of(find_scenario("default", "cuda"), batch="1", seq="4k", dtype=" BF16").cases
    assert {(case.batch, case.seq, case.kv_seq, case.dtype) for case in cases} == {(1, 4096, 4096, "bfloat16")}
    assert len(cases) == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "s.toml").write_bytes("[grid]\r\nseq = [8, 16]\r\n".encode(encoding))
    assert [case.seq for case in plan_of(read_scenario(tmp_path / "s.toml")).cases] == [8, 16]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("backend = []", "unknown key 'backend'. Did you mean 'backends'?"),
        ("grid.head_dims = 4", "grid.head_dims: unknown key 'head_dims'. Did you mean 'head_dim'?"),
        ("cases = [{}, {dtype = 'bfloat'}]", "cases[2].dtype: unknown value 'bfloat'. Did you mean 'bfloat16'?"),
        ("grid.seq = 1.5", "grid.seq: 1.5 is not a whole number"),
        ("grid.seq = []", "grid.seq: the list is empty"),
        ("grid = 3", "grid must be a table"),
        ("", "it is empty"),
        ("[grid", "not valid TOML"),
        ("schema = 2", "Upgrade"),
        ("backends = ['torch-flux']", "Did you mean 'torch-flex'?"),
        ("variants = [{backend = 'torch-flux'}]", "variants[1]: unknown backend"),
        ("backends = ['jax-xla']\nvariants = [{backend = 'torch-flex'}]", "not among the backends"),
        ("variants = [{name = 'x'}]", "variants[1]: backend is missing"),
        ("variants = [{backend = 'torch-flex', options.blockq = 1}]", "Did you mean 'block_q'?"),
        ("variants = [{backend = 'torch-flex', options.compile = 'of'}]", "options.compile: unknown value 'of'"),
        ("variants = [{backend = 'jax-pallas', options.warps = 1}]", "Did you mean 'num_warps'?"),
        ("presets.x.one = 1\nvariants = [{backend = 'torch-flex', options.x = 'on'}]", "Did you mean 'one'?"),
        ("baseline = 'torch-sdpa:fast'", "baseline: unknown variant of torch-sdpa"),
        ("gates = [{metric = 'time_ms', max = 1}]", "Add baseline"),
        ("baseline = 'torch-sdpa'\ngates = [{metric = 'queued', max = 1}]", "Did you mean 'queued_ms'?"),
        ("baseline = 'torch-sdpa'\ngates = [{metric = 'time_ms'}]", "gates[1]: give exactly one of"),
        ("#" * (1 << 20) + "\n", "1 MiB at most"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError) as refusal:
        plan_of(read_scenario(tmp_path / "s.toml"))
    assert message in str(refusal.value)
    assert "s.toml" in str(refusal.value)


MANY = ",".join(map(str, range(1, 200)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seq 0", "--seq: '0' is not a whole number from 1"),
        ("--batch=-1", "--batch"),
        ("--seq 64,", "--seq: ''"),
        ("--heads 8 --kv-heads 3", "must be a multiple of kv_heads"),
        ("--batch 100000 --seq 100000", "the limit is 2^34"),
        (f"--batch {MANY} --seq {MANY} --head-dim {MANY}", "the limit is 10,000"),
        ("--stop-gradient true", "prefix-lm"),
        ("--backend absent.py", "no plugin file"),
        ("--device gpu", "Choose from: cpu, cuda"),
        ("--gpu z9000", "--gpu z9000: found"),
        ("--timeout 0", "above 0"),
        ("--resume", "Add --out"),
        ("--require-gates", "has no [[gates]]"),
        ("--load sustained --cache cold", "Drop --cache cold"),
        ("--python torch-sdpa=/no/python", "not an interpreter"),
        ("--import-path torch-sdpa", "BACKEND=PATH"),
        ("--out /proc/out.csv", "cannot write"),
        ("decod", "Did you mean 'decode'?"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_is_refused_and_runs_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=re.escape(message)):
        invoke("compare", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_bad_input_exits_with_2(box):
    outcome = box.run("compare", "--seq", "0")
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.startswith("error: --seq: '0'")


def test_make_refuses_the_wrong_gpu_before_installing(tmp_path):
    command = ["make", "compare", "GPU=z9000", f"VENV={tmp_path / 'venv'}", f"BOOTSTRAP={sys.executable}"]
    made = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    assert made.returncode == 2
    assert "--gpu z9000: found" in made.stderr
    assert not (tmp_path / "venv").exists()


def test_list_and_dry_run_write_nothing(box):
    listing = box.run("list").out
    assert all(name in listing for name in ("jax-pallas-mosaic", "prefix-action", "window:KEYS", "repeat_kv"))
    plan = box.run("compare", "flex-eager", "--dry-run", "--seq", "512").out
    assert "2 cases × 3 backends = 6 rows" in plan
    assert "torch-flex [uncompiled]" in plan
    assert not list(box.folder.iterdir())


GATED = """
    backends = ["base.py", "tuned.py"]
    baseline = "base"
    grid = { heads = 2, seq = [16, 24], head_dim = 16, dtype = "float16" }
    variants = [{ backend = "tuned", options = { alike = %s } }]
    gates = [{ metric = "output_diff", max = 0 }, { metric = "queued_ms", min_speedup = 0 }]
"""


def test_gates_set_the_exit_status_and_survive_a_resume(box, monkeypatch):
    box.write("gated/base.py", RIGHT_NUMPY)
    tuned = """
        def prepare(case, alike):
            return attention if alike else lambda *qkv: attention(*(x.astype("f4") for x in qkv)).astype("f2")
    """
    box.write("gated/tuned.py", RIGHT_NUMPY, tuned)
    outcome = box.compare(box.write("gated/s.toml", GATED % "false"), "--require-gates")
    assert outcome.code == 1
    assert "output_diff <= 0: worst is" in outcome.out
    assert "below one rounding step" in outcome.out

    outcome = box.compare(box.write("gated/s.toml", GATED % "[false, true]"), "--require-gates", "--resume")
    verdict = json.loads((box.folder / "out.verdict.json").read_text())
    passed = {name: variant["passed"] for name, variant in verdict["backends"]["tuned"]["variants"].items()}
    assert (outcome.code, verdict["passed"]) == (0, True)
    assert passed == {"alike=false": False, "alike=true": True}
    assert "best right variant of tuned" in outcome.out
    assert len(outcome.table) == 6

    ungated = ("--backend", box.folder / "gated/base.py", "--seq", "16")
    monkeypatch.setenv("ATTNBENCH_LOCK_DIR", str(box.folder))
    again = ("compare", "--device", "cpu", "--out", outcome.csv, *ungated)
    with pytest.raises(InputError, match="cannot resume"):
        invoke(*again, "--resume", "--seed", "1")
    monkeypatch.setenv("ATTNBENCH_JOBS", "many")
    with pytest.raises(InputError, match="ATTNBENCH_JOBS"):
        invoke(*again, "--overwrite")
    assert len(outcome.table) == 6
    assert json.loads((box.folder / "out.verdict.json").read_text()) == verdict
    assert box.compare(*ungated, "--overwrite").code == 0
    assert not (box.folder / "out.verdict.json").exists()


def test_resume_compares_again_when_the_baseline_has_changed(box):
    box.write("same.py", RIGHT_NUMPY)
    box.write("mine.py", RIGHT_NUMPY)
    box.write("exact.py", RIGHT_NUMPY, "def run(*qkv): return attention(*(x.astype('f8') for x in qkv)).astype('f4')")
    scenario = 'backends = ["{0}.py", "mine.py"]\nbaseline = "{0}"\ngates = [{{ metric = "output_diff", max = 0 }}]'
    for baseline, code in (("same", 0), ("exact", 1)):
        outcome = box.compare(
            box.write("s.toml", scenario.format(baseline)), "--seq", "16", "--require-gates", "--resume"
        )
        assert (outcome.code, outcome.rows.baseline["mine"]) == (code, baseline)


def test_an_ascii_terminal_and_a_missing_dependency_give_no_traceback(box):
    assert box.run("compare", "--dry-run", env=box.env | {"PYTHONIOENCODING": "ascii"}).code == 0
    box.write("typer.py", "import absent_dependency")
    outcome = box.run("compare", "--dry-run", new_python=True)
    assert (outcome.code, "lacks absent_dependency" in outcome.err) == (2, True)


def test_a_plan_can_be_shown_for_a_gpu_that_is_not_here():
    plan = invoke("compare", "training", "--gpu", "z900", "--dry-run").stdout
    assert "12 cases" in plan
    assert "bfloat16" in plan


def test_a_cluster_job_gets_the_cases_that_were_read_before_submitting():
    scenario, workload = CaseSource("serving").resolve("cuda", "bfloat16")
    _, on_the_node = pickle.loads(pickle.dumps(Resolved.of(scenario, workload))).resolve("cuda", "bfloat16")
    assert [case.id for case in on_the_node.cases] == [case.id for case in workload.cases] != []
