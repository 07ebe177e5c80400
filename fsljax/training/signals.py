"""Turns SIGTERM and Ctrl-C into a request that the training loop honours after saving."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from fsljax.base.progress import log


class Stopped(KeyboardInterrupt):
    """Training was saved and ended on a signal."""

    def __init__(self, number: int) -> None:
        super().__init__("Stopped and saved. The same command resumes.")
        self.number = number


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list of signals received so far. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        log.info("Saving before stopping.")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
