"""Ragged batches of linear attention, for a kernel that takes only dense ones."""

import itertools
from collections.abc import Callable
from typing import Any

from attnbench.problem.case import Case
from attnbench.runtime.authoring import active_framework, note


def each_sequence(case: Case, layout: str, run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `run(q, k, v, g=..., beta=..., state=...)`. Neighbouring requests of one length make one dense batch."""
    if not case.requests:
        return run
    framework, axis = active_framework(), layout.index("S")
    groups = [(len(list(alike)), length) for length, alike in itertools.groupby(case.q_lens)]
    note(detail=f"{len(groups)} dense calls" if len(groups) > 1 else None)

    def batch_of(x: Any, start: int, count: int, length: int) -> Any:
        tokens = x.swapaxes(1, axis)[0, start : start + count * length]
        return tokens.reshape(count, length, *tokens.shape[1:]).swapaxes(1, axis)

    def ragged(q: Any, k: Any, v: Any, state: Any = None, **gates: Any) -> Any:
        outs, states, token, request = [], [], 0, 0
        for count, length in groups:
            keywords = {name: batch_of(x, token, count, length) for name, x in gates.items()}
            keywords |= {"state": state[request : request + count]} if case.state else {}
            result = run(*(batch_of(x, token, count, length) for x in (q, k, v)), **keywords)
            out, final_state = result if case.state else (result, None)
            outs.append(out.swapaxes(1, axis).reshape(1, count * length, case.heads, -1).swapaxes(1, axis))
            states.append(final_state)
            token, request = token + count * length, request + count
        out = framework.concatenate(outs, axis) if len(groups) > 1 else outs[0]
        if not case.state:
            return out
        return out, framework.concatenate(states, 0) if len(groups) > 1 else states[0]

    return ragged
