"""How a paper's table is described: see experiments/table1.py."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from fsljax.config.loading import with_overrides


@dataclasses.dataclass(frozen=True)
class Column:
    """
    Attributes:
        benchmark: the data that it is meant for, or "" for any.
        settings: what defines the column. No override changes it.
        measure: `test` or `val` accuracy, the head's `parameters`, or `latency` or `head_latency`.
    """

    label: str
    benchmark: str
    recipe: ConfigDict
    settings: Mapping[str, Any]
    measure: str = "test"


@dataclasses.dataclass(frozen=True)
class Row:
    """
    Attributes:
        settings: what defines the row. None marks a method that the paper only cites.
        published: the paper's figures, column by column, separated by `|`.
        adjust: changes the recipe for this row and benchmark. Overrides win over it.
        against: the row that gains are counted from. By default it is the first that runs.
        backbone_of: an earlier row, whose trained backbone this row starts from.
    """

    label: str
    settings: Mapping[str, Any] | None
    published: str = ""
    adjust: Callable[[ConfigDict, str], None] | None = None
    against: str | None = None
    backbone_of: str | None = None


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    note: str = ""
    shows_validation: bool = False  # Beside each test accuracy.


def cell_config(column: Column, row: Row, recipe: ConfigDict | None, overrides: Mapping[str, Any]) -> ConfigDict:
    chosen = {**overrides, **column.settings, **(row.settings or {}), "eval.baseline": ""}
    config = with_overrides(recipe or column.recipe, chosen)
    if row.adjust:
        row.adjust(config, column.benchmark)
    return with_overrides(config, chosen)
