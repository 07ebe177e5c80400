"""What is declared about a setting: its default, its range, and what it bears on."""

import dataclasses
import enum
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from fsljax.base.errors import InputError, listed


class Bears(enum.Flag):
    """What a setting bears on. All that treats some settings unlike others follows from this."""

    NOTHING = 0
    TRAINING = enum.auto()  # What a run learns, and so its identity.
    PRETRAINING = enum.auto()  # Runs that agree on these share their pretraining.
    INPUTS = enum.auto()  # What is read. Its content enters the run's identity, and the setting does not.
    TEST = enum.auto()  # `evaluate` may change it.
    IMAGES = enum.auto()  # The images as they are tested, which `inspect` shows.
    EPISODES = enum.auto()  # Which episodes are tested. Runs that agree on these can be compared pair by pair.
    COST = enum.auto()  # The size of a model, and the time of an episode.


class Only(NamedTuple):
    """A condition under which a setting has an effect. It is asked of a `bearing.Plan`."""

    holds: Callable[[Any], Any]
    otherwise: str


@dataclasses.dataclass(frozen=True)
class Setting:
    """A default with its range, for the `settings` of `register_head` and `register_backbone`.

    Attributes:
        several: a tuple of such values is allowed too.
        only: it has no effect unless all of these hold.
        in_format_1: what runs of that format did, if they lacked the setting or had another default.

    >>> fsljax.Setting(16, least=1, most=512).most
    512
    """

    default: Any
    bears: Bears = Bears.TRAINING
    _: dataclasses.KW_ONLY
    least: float = 0
    most: float = math.inf
    choices: Collection[str] | None = None
    several: bool = False
    whole: bool = False  # Of the numbers in a tuple.
    is_path: bool = False
    only: tuple[Only, ...] = ()
    in_format_1: Any = None

    def check(self, key: str, value: Any) -> None:
        if self.choices is not None and value not in self.choices:
            raise InputError(f"{key}={value} is unknown: choose one of {listed(filter(None, self.choices), 99)}")
        if isinstance(self.default, str | bool) or value is None:
            return
        if self.several and value == ():
            raise InputError(f"{key} needs a value")
        kinds = int if self.whole else int | float
        for item in as_tuple(value):
            if not (isinstance(item, kinds) and self.least <= item <= self.most and math.isfinite(item)):
                allowed = f"at least {self.least}" if self.most == math.inf else f"from {self.least} to {self.most}"
                raise InputError(f"{key}={value} is out of range: it must be {allowed}")


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A setting that takes one value or several."""
    return () if value == "" else value if isinstance(value, tuple) else (value,)
