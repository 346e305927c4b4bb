"""One test for each topic of attnbench's conformance suite."""

from pathlib import Path

import attnbench

test_tiled = attnbench.check_tests(Path(__file__).parents[1] / "bench/tiled.py", device="cpu")
