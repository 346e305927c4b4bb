"""Has rows on a CPU, and costs nothing there."""

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
DEVICES = ("cuda",)


def run(q, k, v):
    raise RuntimeError("DEVICES was ignored")
