"""Remembers the case of each kind of call, since describing one takes longer than a GPU needs to run it."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from attnbench.integrations.recording.recorder import Description, described
from attnbench.problem.case import Case

_SAMPLE = 240  # calls. Most numbers of layers divide it, so a repeated sample keeps each layer's mask in its place.
_PERIOD = 16 * _SAMPLE


@dataclass(slots=True)
class _DescribedCalls:
    calls: int = 0
    found: list[Description] = field(default_factory=list)


class Descriptions:
    def __init__(self) -> None:
        self._known: dict[Hashable, Description] = {}
        self._samples: dict[Hashable, _DescribedCalls] = {}
        self._recent: dict[Hashable, tuple[list[Any], Description]] = {}

    def get(self, signature: Hashable, contents: Sequence[Any], read: Callable[[], Case], on_gpu: bool) -> Description:
        """`contents` are the arguments whose values decide the case too, such as a mask.

        Reading those makes the host wait for a GPU. So there a tensor is read once, however many layers get it, and
        only in a sample of the calls, which then stands for the calls up to the next sample.
        """
        if not contents:
            if signature not in self._known:
                self._known[signature] = described(read)
            return self._known[signature]
        if not on_gpu:
            return described(read)
        sample = self._samples.setdefault(signature, _DescribedCalls())
        number, sample.calls = sample.calls % _PERIOD, sample.calls + 1
        if number == 0:
            sample.found.clear()
        if number < _SAMPLE:
            sample.found.append(self._once_for(signature, contents, read, anew=number == 0))
        return sample.found[number % len(sample.found)]

    def _once_for(
        self, signature: Hashable, contents: Sequence[Any], read: Callable[[], Case], anew: bool
    ) -> Description:
        key = (signature, *((id(x), _version(x)) for x in contents))
        references, description = self._recent.get(key, ([], ""))
        if anew or not references or any(reference() is None for reference in references):  # an id may be reused
            self._recent[key] = ([weakref.ref(x) for x in contents], description := described(read))
            if len(self._recent) > _SAMPLE:
                del self._recent[next(iter(self._recent))]
        return description


def _version(x: Any) -> int:
    return x._version if hasattr(x, "is_inference") and not x.is_inference() else 0
