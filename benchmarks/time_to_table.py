"""`make bench`: how long the default scenario takes by hand, and with attnbench and every check on."""

import argparse
import json
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from attnbench.errors import InputError
from attnbench.plan.options import EnvironmentOptions
from passes import Bench, Figures

# In this order, since a pass uses the caches that its side's "empty" pass has filled.
SIDES = {
    "attnbench-empty": "attnbench",
    "attnbench-filled": "attnbench",
    "attnbench-again": "attnbench",  # a third run, for three pairs
    "one-shape": "attnbench",
    "edit-loop": "attnbench",
    "scale": "attnbench",
    "baseline-empty": "baseline",
    "baseline-filled": "baseline",
    "serial": "baseline",  # whatever is in those was tuned with no other process on the GPU
}
_SCALED = ("--heads", "16", "--head-dim", "64,128", "--dtype", "float16,bfloat16", "--mask", "none,causal")


def baseline_pass(bench: Bench, found: Figures, deadline: float) -> Figures:
    """It carries on from what `found` holds, and has a total only once every backend has run."""
    done = {} if "seconds" in found else found.get("backends", {})
    for backend in bench.plan.backends:
        if backend.name not in done:
            if time.monotonic() > deadline:
                return {"backends": done}
            done[backend.name] = figures = bench.baseline(backend)
            print(f"  {backend.name}: {figures['timed_rows']} rows in {figures['seconds']} s", file=sys.stderr)
    totals = {name: round(sum(figures[name] for figures in done.values()), 2) for name in ("seconds", "timed_rows")}
    return totals | {"backends": done}


def run_pass(bench: Bench, name: str, passes: dict[str, Figures], deadline: float) -> Figures:
    found, side = passes.get(name, {}), SIDES[name]
    if not name.endswith("empty"):
        for needed in [f"{side}-empty"] + ["attnbench-empty"] * (name == "serial"):
            if "seconds" not in passes.get(needed, {}):
                raise InputError(f"{name} needs what {needed} leaves. Finish that pass first.")
    if not passes:
        bench.read_libraries()
    if name.endswith("empty") and (not found or "seconds" in found):
        bench.empty_caches(side)
    if name.startswith("baseline"):
        return baseline_pass(bench, found, deadline)
    if name in ("one-shape", "edit-loop"):
        case = bench.plan.cases[len(bench.plan.cases) // 2]
        shape = {"batch": case.batch, "heads": case.heads, "seq": case.seq, "head-dim": case.head_dim}
        options = [*(f"--{axis}={size}" for axis, size in shape.items()), f"--dtype={case.dtype}"]
        return bench.attnbench(name, *options) if name == "one-shape" else bench.edit_loop(*options)
    if name == "serial":
        return bench.attnbench(name, side=side, ATTNBENCH_ALWAYS_REST="1")
    if name == "scale":  # the same range of lengths, ten times as densely, on the first backend of each framework
        first = {backend.source.framework: backend for backend in reversed(bench.plan.backends)}
        step = 1 if bench.device.kind == "cpu" else 64
        lengths = {"1x": (3 * step, 18 * step, 32 * step), "10x": range(3 * step, 33 * step, step)}
        return {
            size: bench.attnbench(
                f"scale-{size}", *_SCALED, "--seq", ",".join(map(str, seqs)), backends=[*first.values()]
            )
            for size, seqs in lengths.items()
        }
    return bench.attnbench(name)


def add_agreements(bench: Bench, passes: dict[str, Figures]) -> None:
    """Compares the passes' times.

    It runs after every pass, since either side of a comparison may have been run again.
    """
    if "serial" in passes:
        passes["serial"]["agreement"] = bench.agreement("attnbench-empty", "serial")
    runs = [name for name in passes if name.startswith("attnbench-")]
    for name in runs[1:]:
        passes[name]["repeatability"] = {other: bench.repeatability(name, other) for other in runs[: runs.index(name)]}
    if "attnbench-filled" in passes:
        passes["attnbench-filled"]["wall_agreement"] = bench.wall_agreement("attnbench-empty", "attnbench-filled")


def summary(passes: dict[str, Figures]) -> list[str]:
    lines = []
    for name, found in passes.items():
        for label, figures in found.items() if name == "scale" else [("", found)]:
            stages = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in figures.get("stages", {}).items())
            done = "seconds" in figures and f"{figures['seconds']:.1f} s for {figures['timed_rows']} timed rows"
            lines.append(
                f"{name} {label}".ljust(18) + (done or "unfinished; run it again") + (stages and f": {stages}")
            )
    for name, found in passes.items():
        for other, pair in found.get("repeatability", {}).items():
            gaps = f"{pair['median']:.2%} at the median, {pair['worst']:.2%} at worst; " if pair["rows"] else ""
            disjoint = f"{pair['disjoint_intervals']:.1%} of the intervals are disjoint"
            lines.append(f"{name} against {other}: {gaps}{disjoint}; {pair['false_regressions']} false regressions")
    if (agreement := passes.get("serial", {}).get("agreement")) and agreement["rows"]:
        lines.append(
            f"Against the serial run: {agreement['median']:.2%} at the median, {agreement['worst']:.2%} at worst"
        )
    return lines + [
        f"With {caches} caches, attnbench is {ratio:.2f} times as fast" for caches, ratio in ratios(passes).items()
    ]


def ratios(passes: dict[str, Figures]) -> dict[str, float]:
    seconds = {name: found["seconds"] for name, found in passes.items() if "seconds" in found}
    return {
        caches: round(seconds[f"baseline-{caches}"] / seconds[f"attnbench-{caches}"], 2)
        for caches in ("empty", "filled")
        if {f"baseline-{caches}", f"attnbench-{caches}"} <= set(seconds)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pass", dest="passes", action="append", choices=SIDES, help="A pass to run. Repeatable. Default: all."
    )
    parser.add_argument(
        "--folder", type=Path, default=Path("results/runs/bench"), help="The folder for bench.json and the caches."
    )
    parser.add_argument("--budget", type=float, default=float("inf"), help="Start nothing new after this many seconds.")
    parser.add_argument("--gpu")
    parser.add_argument("--install", action="store_true")
    for flag in ("--backend", "--python", "--import-path"):
        parser.add_argument(flag, action="append", default=[], help="As for attnbench compare.")
    given = parser.parse_args()
    environment_options = EnvironmentOptions(given.python, given.import_path, (), given.install)
    bench = Bench(given.folder.absolute(), given.gpu, given.backend, environment_options)
    bench.folder.mkdir(parents=True, exist_ok=True)
    path, deadline = bench.folder / "bench.json", time.monotonic() + given.budget
    setting = {
        "device": bench.device.name,
        "device_uuid": bench.device.uuid,
        "driver": bench.device.driver,
        "cores": len(bench.device.cores),
        "cases": len(bench.plan.cases),
        "backends": [backend.name for backend in bench.plan.backends],
    }
    earlier = json.loads(path.read_text()) if path.exists() else {}
    passes = earlier["passes"] if earlier.get("setting") == setting else {}  # a ratio needs one machine
    for name in SIDES:
        if name in (given.passes or SIDES) and time.monotonic() < deadline:
            print(name, file=sys.stderr)
            passes[name] = run_pass(bench, name, passes, deadline)
            add_agreements(bench, passes)
            results = {"setting": setting, "date": f"{datetime.now(UTC):%Y-%m-%d}", "speed_up": ratios(passes)}
            path.write_text(json.dumps(results | {"passes": passes}, indent=1) + "\n")
    print("\n".join(summary(passes)), f"Results: {path}", sep="\n")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
