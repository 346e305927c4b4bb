"""Times a PyTorch call and its backward pass, without making the host wait for a GPU."""

import time
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from attnbench.integrations.observing import is_capturing, never_compiled
from attnbench.integrations.recording.recorder import CallTally, Description, Recorder

_IN_A_GRAPH = "it was captured in a CUDA graph, whose replays cannot be counted. Profile the program without them"


def mark(device: Any) -> Any:
    """Returns a point in the device's time, for `Recorder.add_time`, or None if the device cannot be timed now."""
    if device.type == "cpu":
        return time.perf_counter()
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device.index))
    return event


def recorded(
    recorder: Recorder,
    device: Any,
    run: Callable[[], Any],
    read: Callable[[], Sequence[tuple[Description, str]]],
    is_timed: bool = True,
    frozen: Container[int] = (),
) -> tuple[Any, list[CallTally]]:
    """Returns what `run` returns, and the tallies of the attention calls that it made.

    `read` gives each call's description and backend. `is_timed` says that `run` does nothing but one such call.
    `frozen` has the numbers of the calls that no gradient passes through, even if the result has one.
    """
    began, first_node = time.perf_counter(), torch._C._autograd._get_sequence_nr()
    start = mark(device) if is_timed else None
    out = run()  # first, so that a bad call raises its own error
    end, ended = mark(device) if is_timed else None, time.perf_counter()
    is_captured = is_capturing(device)
    recorder.has_hidden_calls |= is_captured
    found = [(_IN_A_GRAPH, "")] if is_captured else read()
    tallies = [recorder.count(*call, began, device.type) for call in found]
    for tally in tallies:
        recorder.add_time(tally.forward, start, end)
    trained = [tally for number, tally in enumerate(tallies) if number not in frozen]
    if trained and (node := _own_node(out, first_node)):
        _watch_backward(recorder, trained, node, _last_node(node, first_node) if is_timed else None, device)
    if device.type == "cpu":
        recorder.overhead_s += time.perf_counter() - ended
    return out, tallies


def _own_node(out: Any, first_number: int) -> Any:
    """Returns the first node of the call's backward pass, or None if autograd recorded nothing."""
    if torch._C._autograd._get_sequence_nr() == first_number:
        return None
    with torch._C.DisableTorchFunction():
        results = [out] if isinstance(out, torch.Tensor) else tree_leaves(out)
        nodes = (x.grad_fn for x in results if isinstance(x, torch.Tensor))
        return next((node for node in nodes if node and node._sequence_nr() >= first_number), None)


def _watch_backward(recorder: Recorder, tallies: list[CallTally], first: Any, last: Any, device: Any) -> None:
    starts: list[Any] = []
    is_timed = last is not None  # the hooks must not hold a node, or the graph would never be freed

    @never_compiled
    def before(gradients: Any) -> None:
        for tally in tallies:
            tally.backward.count += not starts  # with `retain_graph` it may run again
            tally.has_second_derivative |= torch.is_grad_enabled()
        starts[:] = [mark(device) if is_timed else None]

    @never_compiled
    def after(inputs: Any, outputs: Any) -> None:
        if starts:
            recorder.add_time(tallies[0].backward, starts[0], mark(device))

    first.register_prehook(before)
    if is_timed:
        last.register_hook(after)


def _last_node(result: Any, first_number: int) -> Any:
    """Autograd numbers its nodes as it makes them, and runs them in reverse. A fused kernel has only one."""
    own, unvisited = {result}, [result]
    while unvisited:
        for node, _ in unvisited.pop().next_functions:
            if node and node not in own and first_number <= node._sequence_nr() < result._sequence_nr():
                own.add(node)
                unvisited.append(node)
    return min(own, key=lambda node: node._sequence_nr())
