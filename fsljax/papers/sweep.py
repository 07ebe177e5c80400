"""A grid of settings, run as a table."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsljax.base.errors import InputError
from fsljax.base.files import digest, local_path
from fsljax.base.workdirs import TABLE_SUFFIX
from fsljax.config.loading import resolve, to_record
from fsljax.config.setting import Bears
from fsljax.defaults import keys_bearing_on
from fsljax.papers.reproduce import report_idle_in_all, reproduce_table
from fsljax.reports.grids import Grid, to_grid
from fsljax.tables import Column, Row, Table, cell_config

_MOST_RUNS = 1000

Values = Mapping[str, Sequence[Any]]


def run_sweep(
    config: ConfigDict, over: Values, workdir: str | Path, seeds: int = 1, overrides: Mapping[str, Any] | None = None
) -> Grid:
    """Runs every combination of the values in `over`. The table prints as Markdown, and `write_report` finds it.

    Settings that change the test episodes make its columns, and the others its rows.

    >>> config = fsljax.load_config("demo", {"pretrain.epochs": 0, "joint.epochs": 0})
    >>> table = fsljax.run_sweep(config, {"model.head": ["proto", "cosine"]}, "runs/sweep")
    >>> [row[0] for row in table.rows]
    ['model.head=proto', 'model.head=cosine']
    """
    overrides = overrides or {}
    for key, values in over.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"{key} needs a list of values to sweep over")
    if (runs := seeds * math.prod(map(len, over.values()))) > _MOST_RUNS:
        raise InputError(f"this sweep has {runs:,} runs, and at most {_MOST_RUNS:,} are allowed: make it smaller")
    in_columns = keys_bearing_on(Bears.EPISODES)
    by_column = _combinations({key: values for key, values in over.items() if key in in_columns})
    by_row = _combinations({key: values for key, values in over.items() if key not in in_columns})
    columns = [Column(label or "Accuracy", "", config, settings) for label, settings in by_column.items()]
    rows = [Row(label or config.model.head, settings) for label, settings in by_row.items()]
    configs = [resolve(cell_config(column, row, None, overrides)) for column in columns for row in rows]
    report_idle_in_all(over, configs)

    table = Table(
        f"Sweep over {', '.join(over) or 'seeds'}", columns, rows, "Choose by validation.", shows_validation=True
    )
    path = local_path(workdir) / f"sweep-{digest(list(map(to_record, configs)), seeds)[:8]}{TABLE_SUFFIX}"
    return to_grid(reproduce_table(table, path, overrides, seeds=seeds))


def _combinations(over: Values) -> dict[str, dict[str, Any]]:
    """By label."""
    each = [dict(zip(over, values, strict=True)) for values in itertools.product(*over.values())]
    return {", ".join(f"{key}={value}" for key, value in settings.items()): settings for settings in each}
