"""What the tests of several devices, shards and Slurm share."""

import contextlib

import pandas as pd

FOUR_CASES = ("--heads", "2", "--head-dim", "8", "--seq", "8,16,24,32")

REFUSES = """
    import attnbench
    del run
    def prepare(case):
        raise attnbench.Unsupported("never")
"""

# While the file `hang` exists, it stops in the check of that length: after the rows of earlier cases are saved.
HANGS = """
    import os, time
    calls = iter(range(10**9))
    def run(q, k, v):
        if q.shape[2] == {seq} and next(calls) and os.path.exists("hang"):
            with open("hanging.tmp", "w") as note:
                note.write("_".join(os.environ.get(f"SLURM_ARRAY_{{part}}_ID", "") for part in ("JOB", "TASK")))
            os.rename("hanging.tmp", "hanging")
            time.sleep(600)
        return attention(q, k, v)
"""

GATED = """
    backends = ["first.py", "second.py"]
    baseline = "first"
    [[gates]]
    metric = "output_diff"
    max = 0.001
"""


def statuses(table):
    return sorted(zip(table.case_id, table.backend, table.status, strict=True))


def saved_rows(path):
    with contextlib.suppress(FileNotFoundError):
        return len(pd.read_csv(path))
    return 0


@contextlib.contextmanager
def running(box, *arguments):
    """A command that is ended with the block, also when an assertion fails."""
    with box.start(*arguments) as process:
        try:
            yield process
        finally:
            process.terminate()
