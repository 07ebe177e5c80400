"""Cutting work into batches of one size, so that one program serves, and keeping a few under way."""

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np


def even_share(total: int, most: int) -> int:
    """A group size up to `most` that leaves the last group nearly full."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def in_groups(rows: np.ndarray, *sizes: int) -> np.ndarray:
    """The rows in shape [groups, *sizes, ...]. The first rows fill up the last group."""
    return np.resize(rows, (math.ceil(len(rows) / math.prod(sizes)), *sizes, *rows.shape[1:]))


@contextlib.contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """On Ctrl-C it drops the work that waits, and does not wait for the work under way."""
    pool, interrupted = ThreadPoolExecutor(threads), False
    try:
        yield pool
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=interrupted)


def results_in_order[T](futures: Iterable[Future[T]], ahead: int) -> Iterator[T]:
    """Takes only so many futures beyond the one that it yields, which bounds the memory of their results."""
    pending: collections.deque[Future[T]] = collections.deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def split_by_label(rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each label that has any. The labels ascend."""
    return np.split(rows, np.flatnonzero(np.diff(labels)) + 1)
