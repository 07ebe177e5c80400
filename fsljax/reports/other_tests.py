"""What `fsljax evaluate` has measured of finished runs, on other data or other episodes, as a table."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from fsljax.base.files import read_record
from fsljax.base.workdirs import RESULTS_FILE, RUN_FILE
from fsljax.config.loading import flatten
from fsljax.config.migrations import protocol_of
from fsljax.config.setting import as_tuple
from fsljax.data.benchmarks import TITLES
from fsljax.defaults import path_keys
from fsljax.reports.grids import Record

_IN_THE_PROTOCOL = ("episode.way", "episode.shot", "episode.most_way", "episode.most_shot", "data.root")


def other_tests(runs: Mapping[str, Path]) -> Record | None:
    """A row for each of these runs that has been tested again, and a column for each such test."""
    measured: Record = {}
    rows = {}
    for label, run in runs.items():
        own, before = read_record(run / RESULTS_FILE), flatten(read_record(run / RUN_FILE)["config"])
        for path in sorted(run.glob("evaluations/*.json"), key=lambda path: path.stat().st_mtime):  # The last stands.
            found = read_record(path)
            if found["test"]["details"] != own["test"]["details"]:
                setup = f"trained on {_data_name(own)}; {found['test']['episodes']:,} test episodes"
                column = measured.setdefault(_test_name(found, before), {"setup": setup, "cells": {}})
                column["cells"][label] = {**found["test"], "transductive": found.get("transductive", False)}
                rows[label] = {"label": label, "cited": False, "published": {}}
    table = {"title": "Other tests of the same weights", "note": "", "columns": list(measured), "measured": measured}
    return {**table, "rows": list(rows.values())} if rows else None


def _data_name(results: Record) -> str:
    name = TITLES.get(results["data"]["benchmark"]) or PurePath(results["config"]["data"]["root"]).name
    return name + " (synthetic)" * results["data"]["synthetic"]


def _test_name(results: Record, before: Mapping[str, Any]) -> str:
    def shown(key: str, value: Any) -> Any:  # A page that is passed on should not hold its author's folders.
        names = value if isinstance(value, list) else as_tuple(value)
        return "+".join(PurePath(name).name for name in names) if key in path_keys() else value

    changes = [
        f"{key}={shown(key, value)}"
        for key, value in flatten(results["config"]).items()
        if key not in _IN_THE_PROTOCOL and value != before.get(key, value)
    ]
    return ", ".join([_data_name(results), protocol_of(results), *changes])
