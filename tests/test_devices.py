import functools
import threading

import pytest

from fsljax.base import devices


def test_dispatches_overlap_and_come_back_in_order():
    second_done = threading.Event()

    def first():
        return second_done.wait(60)

    assert list(devices.ahead([first, second_done.set, lambda: 3], 2)) == [True, None, 3]


def test_dispatches_run_ahead_by_no_more_than_asked():
    sent = []
    results = devices.ahead((functools.partial(sent.append, number) for number in range(100)), 1)
    next(results)
    results.close()
    assert sent == [0, 1]


def test_a_dispatch_that_fails_raises_in_its_turn():
    results = devices.ahead([lambda: 1, lambda: 1 / 0, lambda: 3], 2)
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
