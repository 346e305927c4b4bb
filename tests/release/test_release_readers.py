"""The commands that read result files take those of the release."""

import subprocess
import sys

import pytest
from released import FROZEN, PROPERTIES, by_key, cells, write_cells

OLDEST = "results/h100-cutlass-vs-flash.csv"


def filters_of(row):
    """Every option that narrows rows, set to this row's values."""
    values = {name: row[name] or {"softcap": "none", "precision": "strict"}[name] for name in PROPERTIES}
    return " ".join([f"--case {row['case_id']}", *(f"--{n.replace('_', '-')} {v}" for n, v in values.items())])


def test_report_takes_every_file(project):
    paths = sorted((FROZEN / "results").glob("*.csv"))
    project.run(f"report {' '.join(f'results/{path.name}' for path in paths)} --out all.html --out all.md")
    page = (project / "all.html").read_text(encoding="utf-8")
    assert all(row["backend"] in page for path in paths for row in cells(path))
    assert (project / "all.md").stat().st_size


def test_report_draws_each_figure_under_its_name(project):
    names = ("time", "tflops", "gb-per-s", "memory", "phases", "host", "winners", "roofline")
    files = {"phases": "results/h100-flex-backward.csv"}
    project.run_each(
        f"report {files.get(name, 'results/h100-default.csv')} --out {name}.svg --figure {name}" for name in names
    )
    assert all("<svg" in (project / f"{name}.svg").read_text(encoding="utf-8") for name in names)


def test_report_filters_rows_and_fills_a_folder(project):
    project.run("report results/shard-2.csv --where 'backend=ba*' --where seq=4,6,8 --out one.png --figures all")
    assert (project / "one.png").read_bytes().startswith(b"\x89PNG")
    assert {path.suffix for path in (project / "all").iterdir()} == {".png", ".svg"}


def test_why(project):
    project.run(f"why {OLDEST} xformers-cutlass xformers-flash {filters_of(cells(project / OLDEST)[0])}")
    project.run("why results/every-key.csv tuned:base 'tuned [listed]'")
    project.run(f"why {OLDEST} xformers-cutlass no-such-backend", 2)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("results/h100-default.csv results/h100-default-repeat.csv --threshold 50", 0),
        ("results/statuses.csv results/statuses.csv", 0),
        ("results/h100-default.csv changed.csv", 2),
        ("results/h100-default.csv changed.csv --force", 0),
        ("results/h100-default.csv shorter.csv", 1),
        ("results/h100-default.csv results/statuses.csv", 2),
    ],
)
def test_diff(project, arguments, code):
    rows = cells(project / "results/h100-default.csv")
    write_cells(project / "changed.csv", [row | {"device": "NVIDIA H200"} for row in rows])
    write_cells(project / "shorter.csv", [row for row in rows if row["backend"] != "torch-sdpa"])
    project.run(f"diff {arguments}", code)


def test_repro_writes_a_script_that_runs(project):
    row = next(row for row in cells(project / "results/every-key.csv") if row["phase"] == "fwdbwd")
    project.run(f"repro results/every-key.csv tuned:listed {filters_of(row)} --out bug.py")
    subprocess.run([sys.executable, "bug.py"], check=True, capture_output=True)


def test_repro_takes_a_row_of_a_built_in_backend(project):
    project.run(f"repro {OLDEST} --row 1 --out bug.py")
    compile((project / "bug.py").read_bytes(), "bug.py", "exec")


def test_merge_keeps_every_cell(project):
    first, second = (cells(project / f"results/shard-{number}.csv") for number in (1, 2))
    project.run("merge results/shard-1.csv --out all.csv", 2)
    project.run("merge results/shard-1.csv --out all.csv --partial")
    assert by_key(cells(project / "all.csv"), first[0]) == by_key(first, first[0])
    project.run("merge results/shard-1.csv results/shard-2.csv --out all.csv --overwrite")
    assert by_key(cells(project / "all.csv"), first[0]) == by_key(first + second, first[0])
