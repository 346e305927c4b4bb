"""Writes what was recorded as a shape list, and words what it leaves out."""

import collections
import csv
import os
import time
from pathlib import Path
from typing import Any

from attnbench.integrations.recording.recorder import CallKind, CallTally, Recorder
from attnbench.operators.families import representatives
from attnbench.operators.registry import PROPERTIES
from attnbench.problem.case import Case, changed, essentials, properties

_USUAL = ("batch", "heads", "kv_heads", "seq", "kv_seq", "head_dim", "dtype", "mask", "phase")
_USE = ("distinct_shapes", "program_backend", "program_ms", "program_s", "startup_s", "left_out_s")
_ON_THE_CPU = "it ran on the CPU, and the other calls are compared on the GPU"
_SECOND_DERIVATIVE = "such calls are differentiated twice (create_graph=True), which fused kernels do not support"
_OVERLAPS = "Several threads ran attention at once, so its share of the program is unknown."
NO_CALLS = (
    "No attention call was seen. The program may compute attention with its own matmul and softmax, as transformers "
    'does with attn_implementation="eager" and nn.MultiheadAttention does unless need_weights=False. It may also '
    "use a library that is not recorded, or have ended before its first step."
)


def write_workload(recorder: Recorder, has_startup: bool) -> None:
    """Replaces the file in one step, so that it is whole whenever the program dies."""
    startup_s, tallies = recorder.compiling_s(), _tallies(recorder)
    if has_startup and recorder.first_call:  # torch.compile builds the backward pass only after the first call
        startup_s += recorder.first_call - recorder.started - recorder.compiled_before_s
    program = {
        "program_s": _rounded(max(0, time.perf_counter() - recorder.started - startup_s - recorder.overhead_s)),
        "startup_s": _rounded(startup_s or None),
        "left_out_s": _rounded(sum(tally.total_ms for tally in _left_out(tallies)) / 1000 or None),
    }
    if _misses_time(recorder, tallies) or recorder.has_overlaps:  # the share would be far too small, or too large
        program = {}
    path, rows = recorder.path, _rows(tallies)
    given = {name for case, _ in rows for name in essentials(case)}
    columns = ["name", "calls", *(name for name in PROPERTIES if name in _USUAL or name in given), *_USE]
    with (partial := path.with_name(f".{path.name}.{os.getpid()}")).open("w", newline="", errors="replace") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(_cells(case, path.parent) | use | program for case, use in rows)
    partial.replace(path)


def omissions(recorder: Recorder) -> list[str]:
    """A sentence for each thing that the file lacks."""
    left_out: dict[tuple[str, str], list[float]] = collections.defaultdict(lambda: [0, 0])
    for kind, tally in (tallies := _tallies(recorder)).items():
        if isinstance(kind.description, str):
            sums = left_out[kind.place, kind.description]
            sums[0] += tally.forward.count
            sums[1] += tally.total_ms
    sentences = [
        f"Left out {calls:,} call{'s' * (calls > 1)} at {place}{f', which took {ms:,.1f} ms' if ms else ''}: "
        f"{reason.rstrip('.')}."
        for (place, reason), (calls, ms) in sorted(left_out.items(), key=lambda item: item[1], reverse=True)
    ]
    sentences += recorder.notes
    if _misses_time(recorder, tallies) and sentences:
        sentences[-1] += " Not all calls could be timed, so attention's share of the program is unknown."
    sentences += [_OVERLAPS] * recorder.has_overlaps
    return sentences or ([] if recorder.tallies else [NO_CALLS])


def _misses_time(recorder: Recorder, tallies: dict[CallKind, CallTally]) -> bool:
    """A call that has a case needs no time of its own, since the comparison measures it."""
    return recorder.has_hidden_calls or any(not tally.forward.timed for tally in _left_out(tallies))


def _left_out(tallies: dict[CallKind, CallTally]) -> list[CallTally]:
    return [tally for kind, tally in tallies.items() if isinstance(kind.description, str)]


def _tallies(recorder: Recorder) -> dict[CallKind, CallTally]:
    """Gives a reason in place of a case to the calls that must not be compared.

    A workload is compared on one device, so a GPU program's calls on the CPU are left out. So are all calls of a case
    that has a second derivative somewhere, since `apply` could not tell them apart.
    """
    tallies, is_on_a_gpu = dict(recorder.tallies), recorder.device_kind == "cuda"
    twice = {kind.description for kind, tally in tallies.items() if tally.has_second_derivative}
    found: dict[CallKind, CallTally] = {}
    for number, (kind, tally) in enumerate(tallies.items()):
        is_elsewhere = is_on_a_gpu and kind.device_kind == "cpu"
        if not isinstance(kind.description, str) and (is_elsewhere or kind.description in twice):
            # The number keeps apart the kinds that differed only in their cases.
            kind = kind._replace(description=_ON_THE_CPU if is_elsewhere else _SECOND_DERIVATIVE, backend=str(number))
        found[kind] = tally
    return found


def _cells(case: Case, folder: Path) -> dict[str, Any]:
    """A shape list names files from its own folder, so that the folder can be moved."""
    cells = properties(case)
    return cells | {name: cells[name].replace(f"{folder}/", "", 1) for name in ("mask", "score_mod") if cells.get(name)}


def _rows(tallies: dict[CallKind, CallTally]) -> list[tuple[Case, dict[str, Any]]]:
    passes = [(kind, *one) for kind, tally in tallies.items() for one in _passes(kind, tally)]
    calls: collections.Counter[Case] = collections.Counter()
    for _, case, count, _ in passes:
        calls[case] += count
    chosen = representatives(calls)
    shapes = collections.Counter(chosen.values())
    groups = collections.defaultdict(list)
    for kind, case, count, ms in passes:
        groups[chosen[case], kind.backend, kind.place].append((count, ms))
    rows = []
    for (case, backend, place), members in groups.items():
        timed = [(count, ms) for count, ms in members if ms is not None]
        mean_ms = sum(count * ms for count, ms in timed) / sum(count for count, _ in timed) if timed else None
        name = "./" + place if place.startswith(tuple("=+-@")) else place  # a spreadsheet would run it
        use = {"name": name, "calls": sum(count for count, _ in members), "distinct_shapes": shapes[case]}
        rows.append((case, use | {"program_backend": backend, "program_ms": _rounded(mean_ms)}))
    return rows


def _passes(kind: CallKind, tally: CallTally) -> list[tuple[Case, int, float | None]]:
    """The calls without a backward pass, and those with one. Each comes with its number and its mean time."""
    if isinstance(case := kind.description, str):
        return []
    forward, backward, trained = tally.forward.mean_ms, tally.backward.mean_ms, tally.backward.count
    found = []
    if (untrained := tally.forward.count - trained) > 0:
        learns_bias = getattr(case, "bias_gradient", False)
        found.append((changed(case, phase="fwd", bias_gradient=False) if learns_bias else case, untrained, forward))
    if trained:
        both = None if forward is None or backward is None else forward + backward
        found.append((changed(case, phase="fwdbwd"), trained, both))
    return found


def _rounded(value: float | None) -> str | None:
    return None if value is None else f"{value:.6g}"


def is_recording(path: Path) -> bool:
    """Returns whether the file is empty, or has the header that a recording has."""
    with path.open(errors="replace") as file:
        header = file.readline(4096).strip()
    return not path.stat().st_size or (header.startswith("name,calls,") and ",program_backend," in header)
