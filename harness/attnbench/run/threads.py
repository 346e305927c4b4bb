"""Work on several threads that Ctrl-C or one failure can end."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

# The system may hand a signal to any thread, and Python handles it only once the main thread wakes.
_WAKE_S = 0.1

Item = TypeVar("Item")


def on_threads(work: Callable[[Item], None], items: Iterable[Item], count: int, stop: Callable[[], None]) -> None:
    """`stop` must make the work that is under way return."""
    with ThreadPoolExecutor(count) as threads:
        try:
            pending = {threads.submit(work, item) for item in items}
            while pending:
                done, pending = wait(pending, _WAKE_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            stop()
            raise
