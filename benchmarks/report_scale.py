"""How the time and memory of `attnbench report` grow with its rows.

python benchmarks/report_scale.py [ROWS]...
"""

import itertools
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from attnbench.results.columns import Row, as_row, cell
from attnbench.results.reader import read_files
from attnbench.results.store import Store

SOURCE = Path(__file__).resolve().parents[1] / "results/h100/shape-c.csv"
RUNS = 3


def made_up_rows() -> Iterator[Row]:
    """The rows of one real case, scaled to ever more shapes. Every figure of the page has data in them."""
    draw, real = random.Random(0), read_files([SOURCE])
    kinds = ((64, 128), ("float16", "bfloat16"), ("none", "causal"), ("fwd", "fwdbwd"))
    for batch in itertools.count(1):
        for number, (seq, dim, dtype, mask, phase) in enumerate(itertools.product(range(512, 8193, 512), *kinds)):
            case = {"case_id": f"c{batch}-{number}", "batch": batch, "seq": seq, "kv_seq": seq, "dtype": dtype}
            case |= {"head_dim": dim, "value_dim": dim, "scale": dim**-0.5, "mask": mask, "phase": phase}
            work = batch / 8 * (seq / 1024) ** 2 * dim / 64 * (1 if phase == "fwd" else 3.5)
            for row in real:
                noise = draw.uniform(0.9, 1.1)
                times = ("time_ms", "time_low_ms", "time_high_ms", "queued_ms", "wall_ms")
                figures = {name: cell(row, name) * work * noise for name in times}
                figures |= {name: int(cell(row, name) * work) for name in ("flops", "moved_bytes")}
                figures |= {name: cell(row, name) / noise for name in ("tflops", "gb_per_s")}
                yield row | as_row(case | figures) | {"peak_tflops": 1070.0, "peak_gb_per_s": 3352.0}


def measure(*arguments: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB of a process of its own."""
    began = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    child = os.posix_spawn(sys.executable, [sys.executable, *arguments], os.environ, file_actions=quiet)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed.")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(*arguments: str) -> None:
    if arguments[:1] == ("--write",):
        Store(Path(arguments[2]), list(itertools.islice(made_up_rows(), int(arguments[1])))).write()
        return
    print(f"| rows | wall s | CPU s | peak MiB | page MiB |\n{'|--:' * 5}|")
    for count in map(int, arguments or (3, 1_000, 10_000, 100_000)):
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder, "rows.csv")
            # Written by a child, because a process starts with its parent's peak memory as its own.
            measure(__file__, "--write", str(count), str(results))
            wall, cpu, peak = sorted(measure("-m", "attnbench", "report", str(results)) for _ in range(RUNS))[RUNS // 2]
            size = results.with_suffix(".html").stat().st_size / 2**20
            print(f"| {count:,} | {wall:.1f} | {cpu:.1f} | {peak:.0f} | {size:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
