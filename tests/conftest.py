import gc
import os
import signal

import pytest
from hypothesis import settings

from attnbench.runtime.devices import find_device
from support import QUICK_XLA, Sandbox

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of a thousand subprocesses compiles the package anew
# Two tests run at once on tiny shapes, so further threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["USE_HUB_KERNELS"] = "NO"  # or a test's own from_pretrained may download code and run it
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")  # or Inductor first compiles a probe for each instruction set

STARTING_PROCESSES = {"box", "browser", "project", "shards"}  # fixtures
LONGEST_FILES = {"test_tutorial.py", "test_installation.py"}


@pytest.fixture
def box(tmp_path, request):
    box = Sandbox(tmp_path)
    if not request.node.get_closest_marker("gpu"):
        box.env |= QUICK_XLA
    return box


def pytest_collection_modifyitems(items):
    """At the end of the run, a long test would leave the other core idle."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


def pytest_collection_finish():
    gc.freeze()  # the collector would otherwise walk all of torch, JAX and transformers again and again


def pytest_itemcollected(item):
    if STARTING_PROCESSES & set(item.fixturenames) and not item.get_closest_marker("smoke"):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and find_device().kind != "cuda":
        pytest.skip("needs an NVIDIA GPU")
