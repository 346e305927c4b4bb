"""The stop-gradient as two calls of any kernel, so that every backend is charged the same for it."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from attnbench.operators.softmax.masks.region import Region
from attnbench.problem.case import Case, changed
from attnbench.problem.tensors import keywords_of
from attnbench.runtime.authoring import active_framework

Options = ParamSpec("Options")
Kernel = Callable[..., Any]
Prepare = Callable[Concatenate[Case, Options], Kernel]


def split_at_stop_gradient(layout: str) -> Callable[[Prepare[Options]], Prepare[Options]]:
    """Decorate `prepare` to serve the `stop_gradient` feature.

    The prefix rows are one call. The other rows are a second, over K and V whose prefix is detached. `prepare` is
    asked for each, with a mask of kind "region".
    """

    def decorate(prepare: Prepare[Options]) -> Prepare[Options]:
        @functools.wraps(prepare)
        def prepare_both(case: Case, /, *args: Options.args, **options: Options.kwargs) -> Kernel:
            if not case.stop_gradient:
                return prepare(case, *args, **options)
            prefix, rest = parts_of(case)
            head = prepare(prefix, *args, **options)
            tail = prepare(rest, *args, **options)
            return _joined(head, tail, prefix.seq, layout.index("S"), case)

        return prepare_both

    return decorate


def parts_of(case: Case) -> tuple[Case, Case]:
    """The case of the prefix rows, and that of the others."""
    prefix = case.mask._closed_prefix()
    return _part(case, 0, prefix), _part(case, prefix, case.seq)


def _part(case: Case, start: int, end: int) -> Case:
    mask = Region(end - start, end, case.mask, start)
    score_mod = case.score_mod and case.score_mod.from_row(start)
    return changed(case, seq=mask.seq, kv_seq=mask.kv_seq, mask=mask, score_mod=score_mod, stop_gradient=False)


def _joined(head: Kernel, tail: Kernel, prefix: int, axis: int, case: Case) -> Kernel:
    framework, with_lse = active_framework(), case.lse
    axes = {tensor.name: tensor.axes for tensor in keywords_of(case) if not tensor.squeezed}

    def pieces(keywords: dict[str, Any], **spans: slice) -> dict[str, Any]:
        cuts = {name: tuple(spans.get(str(own), slice(None)) for own in axes[name]) for name in axes}
        return keywords | {name: keywords[name][cut] for name, cut in cuts.items()}

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        (q0, q1), (k0, k1), (v0, v1) = (framework.split(x, prefix, axis) for x in (q, k, v))
        first = head(q0, k0, v0, **pieces(keywords, seq=slice(prefix), kv_seq=slice(prefix)))
        k_frozen = framework.concatenate([framework.detach(k0), k1], axis)
        v_frozen = framework.concatenate([framework.detach(v0), v1], axis)
        second = tail(q1, k_frozen, v_frozen, **pieces(keywords, seq=slice(prefix, None)))
        if with_lse:
            return framework.concatenate([first[0], second[0]], axis), framework.concatenate([first[1], second[1]], 2)
        return framework.concatenate([first, second], axis)

    return run
