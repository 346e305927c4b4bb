"""The commands take the options that they took, and exit as they did."""

import shlex
import signal
import sys
import time

import pytest
from released import PROPERTIES, TINY, cells, frozen

import attnbench

NARROW = f"--device cpu {TINY} --batch 1 --kv-heads 2 --kv-seq 6 --value-dim 8 --dtype float32 --mask none --phase fwd"
ENVIRONMENT = f"--python bare={shlex.quote(sys.executable)} --import-path bare=site --require tuned=numpy --install"
OPTIONS = frozen("options")


@pytest.mark.parametrize("command", OPTIONS)
def test_every_option_is_still_known(project, command):
    """Some need a card, a cluster or a shell. An unknown option is refused even beside `--help`."""
    project.run(f"{command} -h {OPTIONS[command]} --help")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("list", 0),
        ("compare scenarios/built-in-options.toml --device cpu --dry-run", 0),
        ("compare --backend 'torch-sdpa*' --option repeat_kv=true,false --device cpu --dry-run", 0),
        ("compare --model model --seq 2k --device cpu --dry-run", 0),
        ("compare --shapes shapes.csv --device cpu:0,cpu:1 --load sustained --dry-run", 0),
        ("compare scenarios/every-metric.toml --device cpu --out out.csv", 1),
        ("compare --device cpu --no-such-option", 2),
        ("compare --device cpu --backend plugins/bare.py --seq 0", 2),
        ("compare --device cpu --backend plugins/bare.py --gpu h100", 2),
        ("compare --device cpu --backend plugins/bare.py --out results/bare.csv", 2),
        (f"check plugins/bare.py --backend plugins/tuned.py {NARROW} {ENVIRONMENT} --timeout 99 --seed 3", 0),
        (f"check plugins/lacking.py {NARROW}", 1),
        (f"check plugins/bare.py {NARROW.replace('--mask none', '--mask causal')}", 1),
        ("check no-such-backend --device cpu", 2),
        (f"doctor plugins/bare.py --backend plugins/tuned.py --device cpu {ENVIRONMENT}", 0),
        ("doctor plugins/lacking.py --device cpu", 1),
        ("export no-such-file.csv", 2),
    ],
    ids=lambda value: str(value)[:60],
)
def test_the_exit_status(project, line, code):
    project.run(line, code)


def test_the_built_in_scenarios_keep_their_names(project):
    names = [path.stem for path in (project / "scenarios/built-in").iterdir()]
    project.run_each(f"compare {name} --device cpu --dry-run" for name in names)


@pytest.mark.parametrize(("choice", "code"), [("", 1), ("--backend plugins/tuned.py", 0)])
def test_required_gates_decide_the_exit_status(project, choice, code):
    rows = project.compare(f"scenarios/every-key.toml --seq 6 --phase fwd,bwd --require-gates {choice}", code)
    assert "ok" in {row["status"] for row in rows}


def test_case_options_overwrite_and_report(project):
    values = "2 4 2 6 6 8 4 float32 prefix-lm:2 fwd 0.5 9.0 True True True tf32 bshd 2.0"
    case = dict(zip(PROPERTIES, values.split(), strict=True))
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in case.items())
    (project / "out.csv").write_text("to be replaced")
    (row,) = project.compare(f"--backend plugins/featured.py {flags} --overwrite --report")
    assert {name: row[name] for name in case} == case
    assert (project / "out.html").stat().st_size
    assert (project / "out.logs").is_dir()


def test_an_interrupt_exits_with_130_and_leaves_a_valid_file(project):
    backends = "--backend plugins/cuda_only.py --backend plugins/moody.py --option how=hangs"
    line = f"compare --device cpu --out out.csv {backends} {TINY}"
    # A shell starts background jobs with Ctrl-C ignored.
    with project.start(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        try:
            while not (project / "plugins/hanging").exists():
                assert process.poll() is None, process.communicate()
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=540)
        finally:
            process.kill()
    assert process.returncode == 130
    assert all(row["status"] == "unsupported" for row in cells(project / "out.csv"))


def test_new_writes_a_plugin(project):
    for name, option in (("one", ""), ("two", "--framework jax"), ("three", "--framework numpy")):
        project.run(f"new {name} {option}")
        assert (project / f"{name}.py").is_file()
    assert list(attnbench.compare("three.py", heads=2, seq=6, head_dim=8, device="cpu").status) == ["ok"]
