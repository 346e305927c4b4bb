"""`compare --watch`, with real saves."""

import contextlib
import signal

import pandas as pd
import psutil
import pytest

from support import RIGHT_NUMPY

SHAPE = ("--heads", "1", "--seq", "16", "--head-dim", "8")
PLUGIN = """
    import os, time, attnbench, delay
    def run(q, k, v):
        attnbench.note(detail=os.getpid())
        time.sleep(delay.SECONDS)
        return attention(q, k, v)
"""


@contextlib.contextmanager
def watching(box, *arguments):
    """Yields a function that saves a file, and returns what is printed for it."""
    process = box.start("compare", "--device", "cpu", "--out", "out.csv", "--watch", *arguments, stderr=-2)

    def until_it_waits():
        lines = []
        while not (line := process.stdout.readline()).startswith("Watching"):
            assert line, "".join(lines)
            lines.append(line)
        return "".join(lines)

    def save(name, *sources):
        box.write(name, *sources)
        return until_it_waits()

    with process:
        try:
            until_it_waits()
            yield save
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            assert (process.stdout.read(), process.wait()) == ("Stopped watching. Results: out.csv\n", 130)
            assert children
            assert not any(child.is_running() for child in children)
        finally:
            process.kill()


def test_each_save_is_measured_in_a_new_process_and_a_broken_one_does_not_end_it(box):
    def rows():
        return pd.read_csv(box.folder / "out.csv").set_index("backend")

    box.write("lib/delay.py", "SECONDS = 0.06")
    rival = box.plugin("rival", "import time\nrun = lambda *qkv: time.sleep(0.02) or attention(*qkv)")
    with watching(box, *box.plugin("mine", PLUGIN), *rival, *SHAPE, "--import-path=mine=lib") as save:
        first = rows()
        said = save("lib/delay.py", "SECONDS = 0.00")  # of the same size, which a bytecode cache may not notice
        assert "rank 1 of 2" in said
        assert "× faster than" in said
        second = rows()
        assert second.detail["mine"] != first.detail["mine"]
        assert second.plugin_digest["mine"] != first.plugin_digest["mine"]

        assert "mine: error: SyntaxError" in save("mine.py", "def run(:")
        assert "mine: crashed" in save("mine.py", RIGHT_NUMPY, "import os\nrun = lambda q, k, v: os.abort()")
        assert "mine: wrong" in save("mine.py", RIGHT_NUMPY, "run = lambda q, k, v: 2 * attention(q, k, v)")
        assert rows().status["mine"] == "wrong"
        assert "rank 2 of 2" in (said := save("mine.py", RIGHT_NUMPY, PLUGIN.replace("delay.SECONDS", "0.06")))
        assert "× slower than" in said
    assert rows().loc["rival"].dropna().equals(first.loc["rival"].dropna())
    assert sorted(path.name for path in box.folder.glob("*.csv*")) == ["out.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--backend", "torch-sdpa"], "Add --backend FILE.py"), (["--backend", "mine.py", "--shard", "1/2"], "--shard")],
)
def test_what_cannot_be_watched_is_refused_before_anything_runs(box, arguments, message):
    box.plugin("mine")
    outcome = box.compare("--watch", *arguments)
    assert (outcome.code, outcome.csv.exists()) == (2, False)
    assert message in outcome.err
