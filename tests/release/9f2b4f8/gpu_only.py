"""A plugin that a CPU never runs, so that a comparison only plans its rows."""

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
DEVICES = ("cuda",)


def run(q, k, v):
    raise NotImplementedError
