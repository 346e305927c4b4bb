"""What two rows of one case show, in sentences. Each rests on cells of those rows."""

from collections.abc import Iterator

from attnbench.analysis.investigation.kernels import (
    MEMSET,
    architecture,
    copy_ms,
    is_same_code,
    kernel_times,
    main_kernel,
)
from attnbench.analysis.investigation.launches import main_launch
from attnbench.analysis.investigation.pairs import Pair, unit
from attnbench.analysis.investigation.selection import spelling
from attnbench.analysis.limits import least_times, roofline_percent
from attnbench.operators.registry import operator_in
from attnbench.problem.dtypes import DTYPES
from attnbench.results.columns import Row, cell, split_list
from attnbench.results.standing import HOST_BOUND, is_timed, time_of
from attnbench.results.wording import figure

_NOTABLE_SHARE = 0.1  # of the gap
_MOST = 0.5
HOST_GAP = 1.2  # host figures have no interval, and a queue of calls can lower the GPU's clock by a tenth
_LONG_SETUP_S = 10  # shorter ones mostly show how busy the other workers were
_CLOCK_GAP = 1.02
_FULLER = 1.5
_NEAR_THE_PEAK = 50  # percent
_MASK_PATHS = {"native": "a flag", "block": "a block mask", "dense": "a dense array"}


def findings(pair: Pair) -> Iterator[str]:
    if pair.comparable:
        fast, slow = sorted((pair.a, pair.b), key=time_of)
        yield _headline(pair)
        yield from _device(pair, slow, fast)
        yield from _few_blocks(pair, slow, fast)
        yield from _bounds(pair)
        yield from _host(pair)
        yield from _memory(pair, pair.a, pair.b)
        yield from _memory(pair, pair.b, pair.a)
        yield from _setup(pair, slow, fast) if not pair.tied else ()
        yield from _circumstances(pair, slow, fast)
    else:
        yield from _obstacles(pair)
    for row in (pair.a, pair.b):
        yield from (f"Warning on {pair.side(row)}: {warning}." for warning in split_list(row["warnings"]))


def _obstacles(pair: Pair) -> Iterator[str]:
    if not (untimed := [row for row in (pair.a, pair.b) if not is_timed(row)]):
        yield f"The timers differ ({pair.a['timer']} and {pair.b['timer']}), so the times cannot be compared."
    for row in untimed:
        yield f"{pair.side(row)} has no time to compare. It is {row['status']}: {row['reason'] or 'no reason given'}"


def _headline(pair: Pair) -> str:
    a, b = spelling(pair.a), spelling(pair.b)
    clock = "host time" if pair.a["timer"] == "host" else "device time"
    if pair.tied:
        return f"{a} is not slower: it ties with {b} in {clock}."
    if pair.ratio > 1:
        return f"{a} takes {pair.ratio:.2f}× the {clock} of {b}: {_ms(time_of(pair.a) - time_of(pair.b))} more."
    return f"{a} is not slower but faster: {b} takes {1 / pair.ratio:.2f}× its {clock}."


def _device(pair: Pair, slow: Row, fast: Row) -> Iterator[str]:
    slow_main, fast_main = main_kernel(slow), main_kernel(fast)
    if not slow_main or not fast_main:
        yield "Kernels were not recorded for both rows, so they cannot say where the time goes."
        return
    slow_times, fast_times = kernel_times(slow), kernel_times(fast)
    if slow_main != fast_main:
        yield "Their longest kernels differ."
        if len(slow_times) > 2 * len(fast_times):
            many, few = len(slow_times), len(fast_times)
            yield f"{pair.side(slow)} runs {many} distinct kernels, and {pair.side(fast)} only {few}."
        if all(built := [architecture(slow_main), architecture(fast_main)]) and built[0] != built[1]:
            yield f"By name, that of {pair.side(slow)} is for {built[0]}, and that of {pair.side(fast)} for {built[1]}."
    elif is_same_code(slow_main):
        yield "Both spend the most time in the same kernel."
    else:
        yield "Their longest kernels have the same generated name, which does not prove that the code is the same."
    if pair.tied:
        return
    gap = time_of(slow) - time_of(fast)
    copies = (copy_ms(slow) or 0) - (copy_ms(fast) or 0)
    longest = slow_times[slow_main] - fast_times[fast_main]
    memsets = slow_times.get(MEMSET, 0) - fast_times.get(MEMSET, 0)
    parts = {"its longest kernel": longest, "copies and transposes": copies, "memsets": memsets}
    parts["its other kernels"] = sum(slow_times.values()) - sum(fast_times.values()) - sum(parts.values())
    for where, extra in sorted(parts.items(), key=lambda part: -part[1]):
        if abs(extra) >= _NOTABLE_SHARE * gap:
            share = f": {extra / gap:.0%} of the gap" if extra > 0 else ""
            yield f"{pair.side(slow)} spends {_ms(abs(extra))} {'more' if extra > 0 else 'less'} in {where}{share}."
    if longest > _MOST * gap:
        yield "The rows do not show what happens inside a kernel. Profile the script from `attnbench repro` for that."


def _few_blocks(pair: Pair, slow: Row, fast: Row) -> Iterator[str]:
    """Reports a kernel with too few blocks to fill the GPU, if it dominates the time and the other backend has more."""
    few, many = main_launch(slow), main_launch(fast)
    if pair.tied or not (few and many and few.fill and many.fill) or many.fill < _FULLER * few.fill:
        return
    if kernel_times(slow)[main_kernel(slow) or ""] > _MOST * time_of(slow):
        yield (
            f"The longest kernel of {pair.side(slow)} has too few blocks to fill the GPU: {few.blocks:,} for "
            f"{few.sm_count} multiprocessors, so at least {1 - few.fill:.0%} of them idle. "
            f"That of {pair.side(fast)} has {many.blocks:,}."
        )


def _bounds(pair: Pair) -> Iterator[str]:
    if least := least_times(pair.a):
        what = "arithmetic" if least[0] > least[1] else "memory"
        shares = [roofline_percent(row) or 0 for row in (pair.a, pair.b)]
        verdict = f"The case is bound by {what}" if max(shares) >= _NEAR_THE_PEAK else "Neither is near a peak"
        yield (
            f"{verdict}: the GPU's peaks allow {_ms(least[0])} for its arithmetic and {_ms(least[1])} for its "
            f"traffic. A reaches {shares[0]:.0f}% of the peak for {what}, and B {shares[1]:.0f}%."
        )
    waiting = [row for row in (pair.a, pair.b) if (row["queued_ms"] or 0) > HOST_BOUND * time_of(row)]
    if waiting and pair.a["timer"] != "host":
        idle = " and ".join(
            f"{1 - time_of(row) / (row['queued_ms'] or 1):.0%} of the time for {pair.side(row)}" for row in waiting
        )
        yield f"In a loop, the call is host-bound: the GPU waits {idle}."


def _host(pair: Pair) -> Iterator[str]:
    if pair.a["timer"] == "host":
        return
    name = main_kernel(pair.a)
    same = name and name == main_kernel(pair.b) and is_same_code(name)
    for column, what in (("queued_ms", "In a loop, a call"), ("wall_ms", "With its wait, one call")):
        if not (cell(pair.a, column) and cell(pair.b, column)):
            continue
        low, high = sorted((pair.a, pair.b), key=lambda row: cell(row, column))
        gap, on_device = cell(high, column) - cell(low, column), time_of(high) - time_of(low)
        stands_out = cell(high, column) > HOST_GAP * max(cell(low, column), time_of(high))
        if stands_out and on_device < _MOST * gap:
            lead = "Same kernel; the difference is on the host" if same and pair.tied else "They differ on the host"
            yield (
                f"{lead}. {what} of {pair.side(high)} takes {_ms(cell(high, column))}, "
                f"against {_ms(cell(low, column))}, and keeps the GPU busy for only {_ms(time_of(high))}."
            )
            return


def _memory(pair: Pair, large: Row, small: Row) -> Iterator[str]:
    more, less = large["peak_mem_mib"], small["peak_mem_mib"]
    if more is None or less is None or large["dtype"] not in DTYPES or large.get("requests"):
        return
    array, elements = operator_in(large).avoidable_array(large) or ("", 0)
    size = elements * DTYPES[large["dtype"]].itemsize / 2**20
    if more > 2 * less:
        fits = more - less >= size > less
        room = f" Only the first has room for {array}, of {figure(size)} MiB." if fits else ""
        yield f"{pair.side(large)} peaks at {figure(more)} MiB, and {pair.side(small)} at {figure(less)} MiB.{room}"


def _setup(pair: Pair, slow: Row, fast: Row) -> Iterator[str]:
    if slow["setup_s"] is None or fast["setup_s"] is None or not (slow["queued_ms"] and fast["queued_ms"]):
        return
    cost_s, saved_ms = fast["setup_s"] - slow["setup_s"], slow["queued_ms"] - fast["queued_ms"]
    if cost_s > max(_LONG_SETUP_S, slow["setup_s"]) and saved_ms > 0:
        calls = float(f"{cost_s * 1e3 / saved_ms:.2g}")
        yield f"{pair.side(fast)} took {figure(cost_s, 2)} s longer to set up, which about {calls:,.0f} calls repay."


def _circumstances(pair: Pair, slow: Row, fast: Row) -> Iterator[str]:
    paths = [_MASK_PATHS.get(row["mask_path"] or "", row["mask_path"]) for row in (slow, fast)]
    if all(paths) and paths[0] != paths[1]:
        yield f"{pair.side(slow)} gets the mask as {paths[0]}, and {pair.side(fast)} as {paths[1]}."
    if all(clocks := [slow["clock_mhz"] or 0, fast["clock_mhz"] or 0]) and max(clocks) > _CLOCK_GAP * min(clocks):
        yield f"The GPU ran at {clocks[0]} MHz for {pair.side(slow)}, and at {clocks[1]} MHz for {pair.side(fast)}."
    if slow["backend"] == fast["backend"] and slow["options"] != fast["options"]:
        yield "They are the same backend, with different options."
    if unit(slow) != unit(fast):
        yield "The two rows come from different GPUs of this kind, or different drivers."


def _ms(value: float) -> str:
    return f"{figure(value)} ms"
