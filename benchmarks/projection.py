"""Is the gain that a profile projects the gain that `apply` gives, and what does recording cost?

    python benchmarks/projection.py --out FOLDER

Each program of examples/programs/ gets a folder with workload.csv, results.csv and steps.json. Without a GPU, the
programs are tiny. All share one comparison and one import of torch, so the whole run takes about a minute.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import runpy
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import attnbench
from attnbench.analysis.answer.costs import costs_of
from attnbench.analysis.answer.routes import routes_of
from attnbench.analysis.answer.summary import Summary
from attnbench.integrations.observing import observed
from attnbench.plan.shapes.reader import read_shapes
from attnbench.results.reader import read_rows
from attnbench.results.store import Store
from attnbench.runtime.devices import find_device
from attnbench.ui.terminal.answer import print_results

EXAMPLES = Path(__file__).resolve().parents[1] / "examples/programs"
BACKENDS = {
    "cuda": ["torch-sdpa", "torch-sdpa-cudnn", "torch-sdpa-flash", "torch-sdpa-efficient"],
    "cpu": ["torch-sdpa", "torch-sdpa-flash", "torch-sdpa-math"],
}
_RECORDED_S, _TURN_S = 1.0, 0.15

Step = Callable[[], Any]


def step_of(program: str, device: str) -> Step:
    torch.manual_seed(0)
    return runpy.run_path(str(EXAMPLES / f"{program}.py"))["make_step"](device)


def step_ms(step: Step, count: int, device: str) -> float:
    """The steps are queued without a wait between them, as in the programs' own loops."""
    wait = torch.get_device_module(device).synchronize
    wait()
    began = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return 1000 * (time.perf_counter() - began) / count


def record(folders: list[Path]) -> None:
    """It runs in a process of its own, which has left the GPU when the comparison starts."""
    device = find_device().kind
    for folder in folders:
        step = step_of(folder.name, device)
        with attnbench.record(folder / "workload.csv"):  # the warm-up, which the next recording replaces
            step_ms(step, 2, device)
            count = max(3, round(1000 * _RECORDED_S / step_ms(step, 2, device)))
        with attnbench.record(folder / "workload.csv"):
            step_ms(step, count, device)
        (folder / "steps.json").write_text(json.dumps({"recorded_steps": count}))


def compare(folders: list[Path], backends: list[str], out: Path, device: str) -> None:
    """Compares all the workloads in one run, and gives each program its own rows."""
    tables = [pd.read_csv(folder / "workload.csv", dtype=str) for folder in folders]
    pd.concat(tables).to_csv(shapes := out / "programs.csv", index=False)
    attnbench.compare(backends, shapes=shapes, out=(results := out / "all.csv"), overwrite=True, device=device)
    rows = read_rows(results)
    for folder in folders:
        own = {case.id for case in read_shapes(folder / "workload.csv", "float32", {}).cases}
        Store(folder / "results.csv", [row for row in rows if row["case_id"] in own]).write()
    for path in (shapes, results):
        path.unlink()


def projected(summary: Summary, steps: int) -> dict[str, float]:
    """The figures of the profile's answer, for one step. They rest on the recording and the comparison alone."""
    cases = [case for sweep in summary.sweeps for case in costs_of(sweep.contests)]
    program = 1000 * (cases[0].row["program_s"] or 0)
    now = sum(case.now_ms or 0 for case in cases)
    best = sum(case.projected_ms(case.best) if case.best else case.now_ms or 0 for case in cases)
    return {"attention_share": now / program, "projected_ms": (program - now + best) / steps}


def measure(folder: Path, device: str) -> dict[str, Any]:
    """Times the step plain, recorded and under `apply`, in turns that take every order."""
    step, summary = step_of(folder.name, device), Summary(read_rows(folder / "results.csv"))
    print_results(summary, in_full=False)
    step_ms(step, 1, device)
    count = max(2, round(1000 * _TURN_S / step_ms(step, 1, device)))
    with attnbench.apply(folder) as applied:
        first_ms = step_ms(step, 1, device)  # it includes the check of each kind of call
    rerouted, has_winners = dict(applied.calls), any(route.winners for route in routes_of(summary))
    modes: dict[str, Callable[[], contextlib.AbstractContextManager[Any]]] = {
        "plain": contextlib.nullcontext,
        "recorded": lambda: attnbench.record(folder / "scratch.csv"),
        # This is the same block again. A new one would repeat the check.
        "applied": (lambda: observed(applied)) if has_winners else contextlib.nullcontext,
    }
    turns: dict[str, list[float]] = {name: [] for name in modes}
    for name in itertools.chain(*itertools.permutations(modes)):
        with modes[name]():
            step()
            turns[name].append(step_ms(step, count, device))
    (folder / "scratch.csv").unlink()
    found = json.loads((folder / "steps.json").read_text())
    found |= projected(summary, found["recorded_steps"])
    found |= {f"{name}_ms": statistics.median(times) for name, times in turns.items()}
    found["projected_over_applied"] = found["projected_ms"] / found["applied_ms"]
    for name in ("recorded", "applied"):
        ratios = (own / plain for own, plain in zip(turns[name], turns["plain"], strict=True))
        found[f"{name}_over_plain"] = statistics.median(ratios)
    found |= {"first_applied_ms": first_ms, "rerouted_in_a_step": rerouted, "problems": applied.problems}
    return found | {"device": summary.rows[0]["device"], "torch": torch.__version__, "turns_ms": turns}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--out", type=Path, required=True, help="The output folder. Earlier files of this benchmark in it are replaced."
    )
    parser.add_argument(
        "--backend", action="append", help="A backend to compare. Repeatable. Default: SDPA and its kernels."
    )
    parser.add_argument("--program", action="append", choices=(names := sorted(p.stem for p in EXAMPLES.glob("*.py"))))
    options, began = parser.parse_args(), time.perf_counter()
    folders = [options.out / name for name in options.program or names]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    recording = multiprocessing.get_context("fork").Process(target=record, args=(folders,))
    recording.start()
    recording.join()
    if recording.exitcode:
        return 1
    device = find_device().kind  # only now, because a fork cannot use a driver that its parent has opened
    print(f"Recorded after {time.perf_counter() - began:.0f} s.", flush=True)
    compare(folders, options.backend or BACKENDS[device], options.out, device)
    print(f"Compared after {time.perf_counter() - began:.0f} s.", flush=True)
    status = 0
    for folder in folders:
        try:
            found = measure(folder, device)
        except Exception:  # the other programs still get their turn
            traceback.print_exc()
            status = 1
        else:
            (folder / "steps.json").write_text(json.dumps(found, indent=1) + "\n")
            print(folder.name, {name: value for name, value in found.items() if name != "turns_ms"}, flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
