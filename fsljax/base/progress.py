"""Messages and progress bars, on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

log = logging.getLogger("fsljax")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


log.addHandler(_AboveBars())
log.setLevel(logging.INFO)
log.propagate = False


def progress(label: str, total: int, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that appears once the work proves slow, in a terminal or a notebook but not in a log file."""
    disable = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(items, label, total, leave=False, delay=0.5, disable=disable, **options)
