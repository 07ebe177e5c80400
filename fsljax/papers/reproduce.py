"""Runs the rows of a table, sharing what they have in common."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fsljax.base import devices
from fsljax.base.errors import InputError, listed
from fsljax.base.files import digest, read_record, write_record
from fsljax.base.progress import log
from fsljax.base.workdirs import RESULTS_FILE
from fsljax.config.bearing import Plan, report_idle
from fsljax.config.building import build_model
from fsljax.config.loading import resolve, with_overrides
from fsljax.config.migrations import as_in_format_1, chosen_in
from fsljax.config.setting import Bears
from fsljax.data.benchmarks import TITLES
from fsljax.data.episodes import EpisodeShape
from fsljax.defaults import STAGES, keys_bearing_on
from fsljax.evaluation.intervals import estimate, estimate_over_seeds, with_seeds
from fsljax.papers import cost
from fsljax.runs.checks import check_episodes
from fsljax.runs.experiment import Experiment
from fsljax.runs.folder import locked
from fsljax.runs.inputs import Inputs
from fsljax.tables import Column, Row, Table, cell_config

Cell = dict[str, Any]


def reproduce_table(
    table: Table,
    path: Path,
    overrides: Mapping[str, Any],
    recipe: ConfigDict | None = None,
    seeds: int = 1,
    only_columns: str = "",
) -> dict[str, Any]:
    """Measures the columns that the data allows, and writes the table to `path` beside its runs.

    Columns that are not measured now keep what an earlier call wrote there.
    """
    rows = [row for row in table.rows if row.settings is not None]
    columns, data_name = _columns_to_run(table, cell_config(table.columns[0], rows[0], recipe, overrides), only_columns)
    configs = {
        (column.label, row.label): cell_config(column, row, recipe, overrides) for column in columns for row in rows
    }
    _report_idle(overrides, columns, rows, configs)
    experiments = {  # All are checked before any trains, but for those that wait for another row's weights.
        (column.label, row.label): _repeats(configs[column.label, row.label], seeds)
        for column, row in itertools.product(columns, rows)
        if column.measure in ("test", "val") and not row.backbone_of
    }

    with locked(path.parent):
        record = _blank_record(table, read_record(path) if path.exists() else None)
        for column in columns:
            accuracies: dict[str, np.ndarray] = {}
            cells: dict[str, Cell] = {}
            for row in rows:
                log.info(f"{row.label}, {column.label}")
                if column.measure in ("test", "val"):
                    if row.backbone_of:
                        trained = [path.parent / run for run in cells[row.backbone_of]["runs"]]
                        repeats = _on_backbones(configs[column.label, row.label], trained)
                    else:
                        repeats = experiments.pop((column.label, row.label))
                    cells[row.label], accuracies[row.label] = _accuracy(repeats, column.measure, path.parent)
                else:
                    cells[row.label] = _cost(configs[column.label, row.label], column.measure)
            for row in rows if column.measure == "test" else ():
                if (against := row.against or rows[0].label) != row.label:
                    gain = estimate_over_seeds(accuracies[row.label] - accuracies[against])
                    cells[row.label] |= {"against": against, "gain": gain.accuracy, "gain_ci95": gain.ci95}
            setup = _describe([configs[column.label, row.label] for row in rows], data_name, seeds)
            title = TITLES.get(column.benchmark, data_name)
            label = column.label if data_name == title else column.label.replace(title, "other data")
            record["measured"][column.label] = {"label": label, "setup": setup, "cells": cells}
            if devices.is_writer():
                write_record(path, record)
    return record


def _columns_to_run(table: Table, config: ConfigDict, only: str) -> tuple[Sequence[Column], str]:
    """The columns of the data's benchmark. Other data runs the first benchmark's columns, under its own name."""
    benchmark, data_name = table.columns[0].benchmark, "random inputs"
    if table.columns[0].measure in ("test", "val"):
        dataset = Inputs(config).dataset
        data_name = TITLES.get(dataset.benchmark or "", dataset.source.layout)
        if any(column.benchmark == dataset.benchmark for column in table.columns):
            benchmark = str(dataset.benchmark)
        elif len({str(column.settings.get("data.root")) for column in table.columns}) > 1:
            data_name = "each column's data"
        elif benchmark:
            data_name += f", not {TITLES[benchmark]}"
    possible = [column for column in table.columns if column.benchmark == benchmark]
    if columns := [column for column in possible if only.casefold() in column.label.casefold()]:
        return columns, data_name
    raise InputError(f"--columns={only} is in none of this data's columns: {listed((c.label for c in possible), 99)}")


def _report_idle(
    overrides: Mapping[str, Any], columns: Sequence[Column], rows: Sequence[Row], configs: Mapping[Any, ConfigDict]
) -> None:
    idle_in_cells = []
    for column, row in itertools.product(columns, rows):
        idle = _idle_in(configs[column.label, row.label])
        if column.measure not in ("test", "val"):
            idle |= {key: "this table trains nothing" for key in overrides if key not in keys_bearing_on(Bears.COST)}
        fixed = [*column.settings, *(row.settings or {}), "eval.baseline"]
        idle_in_cells.append(idle | dict.fromkeys(fixed, "the table sets it"))
    report_idle(overrides, _in_all(idle_in_cells))


def report_idle_in_all(keys: Iterable[str], configs: Sequence[ConfigDict]) -> None:
    report_idle(keys, _in_all(list(map(_idle_in, configs))))


def _idle_in(config: ConfigDict) -> dict[str, str]:
    config = resolve(config)
    return Plan(config, build_model(config)).idle_settings()


def _in_all(idle_in_cells: Sequence[dict[str, str]]) -> dict[str, str]:
    return {key: why for key, why in idle_in_cells[0].items() if all(key in idle for idle in idle_in_cells)}


def _repeats(config: ConfigDict, seeds: int) -> list[Experiment]:
    return [Experiment(with_overrides(config, {"seed": config.seed + offset})) for offset in range(seeds)]


def _on_backbones(config: ConfigDict, trained: Sequence[Path]) -> list[Experiment]:
    """One repeat on each of these runs' backbones."""
    starts = [{"seed": config.seed + offset, "model.init": run} for offset, run in enumerate(trained)]
    return [Experiment(with_overrides(config, {**start, "model.init_parts": "backbone"})) for start in starts]


def run_name(experiment: Experiment) -> str:
    """Where a table's workdir keeps this run."""
    episode, head = experiment.config.episode, experiment.config.model.head
    return f"runs/{head}-{episode.way}way-{episode.shot}shot-{digest(as_in_format_1(experiment.identity))[:8]}"


def _accuracy(repeats: Sequence[Experiment], split: str, folder: Path) -> tuple[Cell, np.ndarray]:
    """The cell, and each seed's accuracy on each test episode."""
    names, all_results, accuracies = [], [], []
    for experiment in repeats:
        config, name = experiment.config, run_name(experiment)
        if split == "val":
            check_episodes(experiment.inputs, "val", experiment.inputs.test_shape)
        finished = folder / name / RESULTS_FILE
        results = read_record(finished) if devices.on_any_host(finished.exists()) else None
        # A file of episodes may have been edited.
        if results is None or results["config"]["eval"] != config.eval.to_dict() or config.eval.episodes_file:
            shared = (
                folder / "pretrained" / experiment.pretraining_identity if "pretrain" in experiment.stages else None
            )
            results = experiment.run(folder / name, shared)
        names.append(name)
        all_results.append(results)
        accuracies.append(np.load(folder / name / results["test"]["details"])["accuracies"])

    def mean_of(section: str, key: str) -> float:
        return float(np.mean([results[section][key] for results in all_results]))

    by_seed = [results[split]["accuracy"] for results in all_results]
    over_episodes = estimate(np.mean(accuracies, 0)).ci95 if split == "test" else mean_of("val", "ci95")
    interval = with_seeds(over_episodes, by_seed)
    cell = {"accuracy": mean_of(split, "accuracy"), "ci95": interval, "by_seed": by_seed, "runs": names}
    cell |= {"test_seconds": mean_of("seconds", "test"), "transductive": repeats[0].inputs.model.head.is_transductive}
    cell |= {"val": mean_of("val", "accuracy")} if "val" in all_results[0] else {}
    chosen = {name: [chosen_in(results)[name] for results in all_results] for name in chosen_in(all_results[0])}
    return cell | {"chosen": chosen}, np.array(accuracies)


def _cost(config: ConfigDict, measure: str) -> Cell:
    config = resolve(config)
    model, size = build_model(config), config.data.image_size
    shape = EpisodeShape(config.episode.way, config.episode.shot, config.episode.query)
    if measure == "parameters":
        return {"text": f"{cost.head_parameters(model, shape, size):,}"}
    milliseconds = cost.latency_ms(model, shape, size, head_only=measure == "head_latency")
    return {"text": f"{milliseconds:,.{0 if milliseconds > 100 else 2}f} ms"}


def _describe(configs: Sequence[ConfigDict], data_name: str, seeds: int) -> str:
    """Of a column's cells."""
    configs = list(map(resolve, configs))

    def either(describe: Callable[[ConfigDict], str]) -> str:
        return " or ".join(dict.fromkeys(map(describe, configs)))

    if data_name == "random inputs":
        return f"{either(lambda config: config.model.backbone)} on {data_name}, {devices.describe()}"
    backbones = either(
        lambda config: " from ".join(filter(None, [config.model.backbone, Path(config.model.init).name]))
    )
    epochs = either(lambda config: "/".join(str(config[stage].epochs) for stage in STAGES))
    test = configs[0].eval
    episodes = (
        f"the episodes of {Path(test.episodes_file).name}" if test.episodes_file else f"{test.episodes:,} test episodes"
    )
    return f"{data_name}; {backbones}; {epochs} pretrain/head/joint epochs; {episodes}; {seeds} seed{'s' * (seeds > 1)}"


def _blank_record(table: Table, earlier: dict[str, Any] | None) -> dict[str, Any]:
    labels = [column.label for column in table.columns]
    rows = [
        {
            "label": row.label,
            "cited": row.settings is None,
            "published": {label: text.strip() for label, text in zip(labels, row.published.split("|"), strict=False)},
        }
        for row in table.rows
    ]
    measured = earlier["measured"] if earlier else {}
    described = {"title": table.title, "note": table.note, "shows_validation": table.shows_validation}
    return {**described, "columns": labels, "rows": rows, "measured": measured}
