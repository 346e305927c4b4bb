"""The host's clocks. They are bound before any plugin loads, so one that replaces `time.perf_counter` gains nothing."""

from time import perf_counter, process_time

__all__ = ["perf_counter", "process_time"]
