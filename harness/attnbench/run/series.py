"""One row's samples: what they come to, and whether more of them could change the answer."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from attnbench.runtime.devices.base import Device, HostTimer
from attnbench.runtime.messages import DeviceTimes, TimedCall
from attnbench.runtime.worker.median import FEWEST_SAMPLES, Estimate, estimate

FULL_CLOCK = 0.99  # of the best clock that the run has seen
_DELAYED = 0.02  # of a call's time, lost to other processes
_BUSY = 1 / 4  # of the calls. If more were delayed, the rest have shared their caches and cores too.
_FEWEST_KEPT = 3
_FAR_BEHIND = 3  # times the leader's time
_CLOSE = 1.05
_CLOSE_SAMPLES = 12
_MOST_SAMPLES = 24
_TIGHT = 0.01  # the width of the samples' own interval, relative to the median


@dataclass
class Series:
    calls: list[TimedCall] = field(default_factory=list)

    @property
    def is_on_host(self) -> bool:
        """Then only the host's clock saw the work."""
        return not any(call.computed for call in self.calls)

    def steady(self, best_mhz: float) -> list[TimedCall]:
        """The calls that began at the full clock, and that no other process delayed."""
        least_mhz = FULL_CLOCK * best_mhz
        return [one for one in self.calls if one.clock_mhz >= least_mhz and not _is_delayed(one)]

    def kept(self, best_mhz: float) -> list[TimedCall]:
        steady = self.steady(best_mhz)
        return steady if len(steady) >= _FEWEST_KEPT else self.calls

    def estimate(self, best_mhz: float) -> Estimate:
        """If disturbed calls count, the interval reaches down to what they may have taken undisturbed."""
        kept, is_busy = self.kept(best_mhz), sum(map(_is_delayed, self.calls)) > _BUSY * len(self.calls)
        found = estimate([self._time_ms(call) for call in kept])
        undisturbed = [self._undisturbed_ms(call, best_mhz) for call in (self.calls if is_busy else kept)]
        return found._replace(low=min(found.low, estimate(undisturbed).low))

    def _time_ms(self, call: TimedCall) -> float:
        return call.wall_ms if self.is_on_host else call.time_ms

    def _undisturbed_ms(self, call: TimedCall, best_mhz: float) -> float:
        time_ms, speed = self._time_ms(call), min(1, call.clock_mhz / best_mhz / FULL_CLOCK) if best_mhz else 1
        return max(time_ms - call.delay_ms, time_ms / 1000) * speed

    def figures(self, device: Device, best_mhz: float) -> DeviceTimes:
        """The interval also holds the error that all samples of one run share, so it is honest about a second run."""
        calls, found = self.kept(best_mhz), self.estimate(best_mhz)
        timer = HostTimer.name if self.is_on_host else calls[0].timer
        share, least_ms = (HostTimer if timer == HostTimer.name else device).run_error
        names = dict.fromkeys(name for call in calls for name in call.kernel_ms)
        return DeviceTimes(
            time_ms=found.median,
            time_low_ms=max(found.low * (1 - share) - least_ms, found.low / 2),
            time_high_ms=found.high * (1 + share) + least_ms,
            samples=len(calls),
            timer=timer,
            computed=not self.is_on_host,
            kernel_ms={name: statistics.median(call.kernel_ms.get(name, 0.0) for call in calls) for name in names},
            launches={name: launch for call in reversed(calls) for name, launch in call.launches.items()},
            kernels_differ=len({(call.kernel_count, *sorted(call.kernel_ms)) for call in self.calls}) > 1,
        )


def _is_delayed(call: TimedCall) -> bool:
    return call.delay_ms > _DELAYED * call.wall_ms


def needing_more(rivals: Sequence[Series], best_mhz: float, has_time: bool) -> list[bool]:
    """Whether each takes part in the next turn. Without `has_time`, only those that lack their fewest samples do."""
    if not all(len(one.calls) >= _FEWEST_KEPT for one in rivals):
        return [True] * len(rivals)
    estimates = [one.estimate(best_mhz) for one in rivals]
    leader = min(estimates)
    is_close = [one.low <= _CLOSE * leader.high for one in estimates]

    def needs_more(series: Series, found: Estimate, close: bool) -> bool:
        is_far_behind = found.low > _FAR_BEHIND * leader.high
        fewest, steady = _FEWEST_KEPT if is_far_behind else FEWEST_SAMPLES, len(series.steady(best_mhz))
        if len(series.calls) < fewest:
            return True
        if not has_time or len(series.calls) >= (FEWEST_SAMPLES if is_far_behind else _MOST_SAMPLES):
            return False
        wanted = _CLOSE_SAMPLES if close and sum(is_close) > 1 else fewest
        return steady < wanted or (found.relative_width > _TIGHT and not is_far_behind)

    return list(map(needs_more, rivals, estimates, is_close))
