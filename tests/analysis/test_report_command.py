"""`attnbench report` as it is run: its files, and its refusals."""

import json
import resource
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from attnbench.analysis.gates import verdict
from attnbench.analysis.investigation.selection import matching
from attnbench.analysis.report.page import write_page
from attnbench.errors import InputError
from attnbench.plan.gates import Gate
from attnbench.results.store import SaveError
from report_rows import MARKUP, row, written
from stored_rows import invoke

ROWS = [row("a", 1), row("b", 2), row("c", status="wrong", reason="out is off")]


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return written(Path("run.csv"), ROWS)


def report(*arguments):
    return invoke("report", *arguments)


def svg_texts(path):
    return [" ".join(node.itertext()).strip() for node in ET.parse(path).iterfind(".//{*}text")]


def test_no_framework_is_loaded(box):
    outcome = box.run("report", "run.csv", "--out", "r.md", env=box.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert (outcome.code, "vl_convert" in imported) == (0, True)
    assert not imported & {"torch", "jax"}


def test_a_limit_on_address_space_allows_the_page_and_refuses_an_image(box):
    def limited(*arguments):
        command = ["sh", "-c", 'ulimit -v 4000000 && exec "$@"', "-", sys.executable, "-m", "attnbench", "report"]
        return subprocess.run([*command, "run.csv", *arguments], env=box.env, capture_output=True, text=True)

    assert limited().returncode == 0
    Path("r.png").write_text("earlier")
    refusal = limited("--out", "r.png")
    assert (refusal.returncode, "ulimit -v 4000000" in refusal.stderr, "trace" in refusal.stderr) == (2, True, False)
    assert Path("r.png").read_text() == "earlier"


def test_a_damaged_or_unwritable_cache_does_not_change_the_page(monkeypatch):
    def page(cache):
        monkeypatch.setenv("ATTNBENCH_CACHE_DIR", cache)
        write_page(ROWS, Path("r.html"))
        return Path("r.html").read_bytes()

    fresh = page("cache")
    (script,) = Path("cache/report").iterdir()
    assert page("cache") == fresh
    script.write_bytes(script.read_bytes()[:5000])
    assert page("cache") == page("run.csv") == fresh


def test_the_page_lands_beside_the_first_file_of_calls():
    Path("model.csv").write_text("model_schema,model,step_ms\n1,llama,2.5\n")
    outcome = report("model.csv", "run.csv")
    assert (outcome.exit_code, outcome.stdout) == (0, "run.html\n")
    assert "out is off" in Path("run.html").read_text()
    assert "note: 1 row gave a wrong result" in outcome.stderr
    assert "note: model.csv is left out" in outcome.stderr


@pytest.mark.parametrize(("speedup", "outcome"), [(3, "FAIL"), (2, "PASS")])
def test_every_form_has_the_verdict_of_the_gates(speedup, outcome):
    rows = [row("<i>mine", 1), row("base", 2)]
    written(Path("run.csv"), rows)
    Path("run.verdict.json").write_text(json.dumps(verdict([Gate("time_ms", "min_speedup", speedup)], rows, "base")))
    report("run.csv", "--out", "r.md", "--out", "r.html", "--where", "backend=base")
    page, markdown = Path("r.html").read_text(), MarkdownIt().render(Path("r.md").read_text().partition("<details>")[0])
    for text in (page, markdown, invoke("show", "run.csv").stdout):
        assert f"Gates of run.csv against base: {outcome}" in text
        assert ("3: worst is 2" in text) == (outcome == "FAIL")
    assert "<i>mine" not in page + markdown


@pytest.mark.parametrize("text", ["", "[]", '{"passed": false}'])
def test_a_damaged_verdict_is_not_passed_over(text):
    Path("run.verdict.json").write_text(text)
    with pytest.raises(InputError, match=r"run\.verdict\.json cannot be read"):
        report("run.csv", "--out", "r.md")


def test_one_command_writes_every_form():
    paths = report("run.csv", "--out", "r.md", "--out", "new/r.svg", "--figures", "all").stdout.split()
    assert set(paths) >= {"r.md", "new/r.svg", "all/time.png", "all/time.svg", "all/winners.png", "all/winners.svg"}
    assert Path("all/time.png").read_bytes().startswith(b"\x89PNG")
    assert Path("new/r.svg").read_bytes() == Path("all/time.svg").read_bytes()
    assert {"a", "b", "1.00", "2.00"} <= set(svg_texts("new/r.svg"))
    assert "| 2 | `b` | 2.000 | 1.998 to 2.002 | 2.00× |" in Path("r.md").read_text()


def test_two_devices_need_a_choice_for_one_figure():
    written(Path("other.csv"), [row("a", 5, device="GPU B")])
    with pytest.raises(InputError, match="--where device=VALUE with one of: GPU A, GPU B"):
        report("run.csv", "other.csv", "--out", "r.svg")
    report("run.csv", "other.csv", "--out", "r.svg", "--where", "device=*B")
    assert "5.00" in svg_texts("r.svg")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "run.csv"], "one of the result files"),
        (["--out", "link.html"], "one of the result files"),
        (["--out", "r.pdf"], "must end in .html"),
        (["--out", "."], "not a plain file"),
        (["--out", "run.csv/r.html"], "not a writable folder"),
        (["--figures", "run.csv"], "not a writable folder"),
        (["--figure", "time"], "Add --out FILE.png"),
        (["--out", "r.png", "--figure", "tflop"], "Did you mean 'tflops'"),
        (["--out", "r.md", "--out", "r.png", "--figure", "roofline"], "lack peak_tflops"),
        (["--out", "r.png", "--where", "status=wrong"], "no row is ok"),
        (["--where", "mask"], "COLUMN=VALUE"),
        (["--where", "backnd=a"], "Did you mean 'backend'"),
        (["--where", "backend=z"], "Choose from: a, b, c"),
        (["missing.csv"], "missing.csv"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(results, arguments, message):
    Path("link.html").symlink_to(results)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        report("run.csv", *arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("clauses", "backends"),
    [
        (["seq=4k"], "b"),
        (["seq=128,4096", "backend=[bc]"], "bc"),
        (["head-dim=64", "lse=True"], "c"),
        (["timer="], "c"),
    ],
)
def test_where(clauses, backends):
    rows = [row("a", 1), row("b", 1, seq=4096), row("c", lse=True)]
    assert "".join(kept["backend"] for kept in matching(rows, clauses)) == backends


@pytest.mark.parametrize("rows", [[], ROWS[2:]])
def test_a_run_without_a_right_row_still_gets_a_page(rows):
    write_page(rows, Path("r.html"))
    assert "No backend gave a right, timed result" in Path("r.html").read_text()


def test_a_full_disk_leaves_the_earlier_page():
    Path("r.html").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(SaveError, match=r"cannot write r\.html"):
            write_page([], Path("r.html"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("r.html").read_text() == "earlier"
    assert sorted(map(str, Path().iterdir())) == ["r.html", "run.csv"]


def test_text_stays_text_in_markdown_and_in_a_figure():
    texts = dict.fromkeys(("scenario", "device", "mask", "versions", "driver", "variant"), MARKUP)
    failed = row("c", status="error", reason=f"{MARKUP}\n# \x1b[2J", **texts)
    written(Path("run.csv"), [row("$\\nope$ <b>", 1, warnings=MARKUP, **texts), row(MARKUP, 2, **texts), failed])
    report("run.csv", "--out", "r.md", "--out", "r.svg")
    text = Path("r.md").read_text()
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not [token for token in inline if token.type == "text" and "nope" in token.content]
    assert {MARKUP, f"{MARKUP} # [2J"} <= {token.content for token in inline}
    assert any(label.startswith("$\\nope$ <b>") for label in svg_texts("r.svg"))


def test_an_edit_in_the_middle_of_a_sweep_is_pointed_out_in_every_form():
    rows = [row("k", 1, seq=16, plugin_digest="p1"), row("k", 9, seq=48, plugin_digest=MARKUP)]
    written(Path("run.csv"), [*rows, row("b", 2, seq=16), row("b", 3, seq=48)])
    outcome = report("run.csv", "--out", "r.html", "--out", "r.md", "--out", "r.svg", "--figure", "winners")
    for text in (outcome.stderr, Path("r.html").read_text(), Path("r.md").read_text()):
        assert "The rows of k on GPU A differ in plugin_digest (p1; " in text
    assert "<img src=x" not in Path("r.html").read_text() + MarkdownIt().render(Path("r.md").read_text())
    assert "differ in plugin_digest within: k." in " ".join(svg_texts("r.svg"))


def test_superseded_rows_and_other_devices_may_have_other_code():
    written(Path("old.csv"), [row("k", 1, plugin_digest="p1")])
    written(Path("new.csv"), [row("k", 2, plugin_digest="p2", started_at="2026-02-01T00:00:00Z")])
    written(Path("other.csv"), [row("k", 3, plugin_digest="p3", device="GPU B")])
    notes = report("old.csv", "new.csv", "other.csv", "--out", "r.md").stderr
    assert "1 row set aside" in notes
    assert "same code" not in notes


@pytest.mark.parametrize("clause", ["sinks=false", "bias=none"])
def test_where_finds_a_default_in_a_file_from_before_its_column(clause):
    rows = [row("old", 1, sinks=None), row("new", 1), row("other", 1, sinks=True, bias="heads")]
    assert [kept["backend"] for kept in matching(rows, [clause])] == ["old", "new"]
