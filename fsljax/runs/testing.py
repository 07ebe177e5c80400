"""Testing a model, and writing down what was measured."""

import dataclasses
import importlib.metadata
import platform
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fsljax.base import devices
from fsljax.base.errors import InputError, listed
from fsljax.base.files import digest, local_path, write_record
from fsljax.base.outputs import check_output, write_output
from fsljax.config.bearing import report_idle
from fsljax.config.loading import paths_in, to_record, with_overrides
from fsljax.config.setting import Bears
from fsljax.data.episode_files import EPISODES_SIGNATURE, episodes_as_csv
from fsljax.data.finding import files_at_risk
from fsljax.data.protocols import describe
from fsljax.defaults import keys_bearing_on
from fsljax.evaluation.episodes import Trial
from fsljax.evaluation.examples import attention_examples, grad_cam_examples
from fsljax.evaluation.intervals import estimate
from fsljax.formats.arrays import write_arrays
from fsljax.models.variables import Variables, flat
from fsljax.runs.checks import check_for_testing, check_unseen
from fsljax.runs.folder import FinishedRun, load_run, warn_if_edited
from fsljax.runs.initial import check_fit, variable_shapes
from fsljax.runs.inputs import Inputs
from fsljax.runs.provenance import classes_seen_in
from fsljax.semantics.conventions import Conventions

Results = dict[str, Any]


def evaluate_run(workdir: str | Path, overrides: Mapping[str, Any] | None = None) -> Results:
    """Tests a finished run again: at another way or shot, under noise, or on other data.

    >>> accuracy = fsljax.evaluate_run("runs/demo", {"episode.way": 10})["test"]["accuracy"]
    """
    run = load_run(workdir := local_path(workdir))
    inputs = _inputs_to_test(run, overrides or {})
    warn_if_edited(workdir, run.record, inputs.model)
    check_unseen(inputs, classes_seen_in(run.record), "the run was")
    mend = "Use the model, and the kind of data and semantics, that they were trained with"
    check_fit(flat(run.variables), variable_shapes(inputs), workdir, mend, whole=True)
    return run_test(inputs, run.variables, workdir)


def write_episodes(workdir: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None) -> int:
    """Writes the episodes of `evaluate_run` as a CSV of episode,role,label,filename, and returns how many.

    >>> fsljax.write_episodes("runs/demo", "episodes.csv", {"eval.episodes": 30})
    30
    >>> fsljax.evaluate_run("runs/demo", {"eval.episodes_file": "episodes.csv"})["test"]["episodes"]
    30
    """
    inputs, out = _inputs_to_test(load_run(local_path(workdir)), overrides or {}), local_path(out)
    check_output(out, files_at_risk(out, EPISODES_SIGNATURE, paths_in(inputs.config)))
    write_output(out, episodes_as_csv(inputs.test_episodes, inputs.dataset["test"]))
    return sum(len(group.numbers) for group in inputs.test_episodes)


def _inputs_to_test(run: FinishedRun, overrides: Mapping[str, Any]) -> Inputs:
    config, free = with_overrides(run.config, overrides), keys_bearing_on(Bears.TEST)
    if fixed := [key for key in overrides if key not in free and config[key] != run.config[key]]:
        raise InputError(f"{listed(fixed)} was fixed by training: evaluate can change only {listed(free, 99)}")
    inputs = Inputs(config, Conventions.from_record(run.record))
    report_idle(overrides, dataclasses.replace(inputs.plan, only_tests=True).idle_settings())
    check_for_testing(inputs)
    return inputs


def run_test(inputs: Inputs, variables: Variables, workdir: Path, **more: Any) -> Results:
    """Scores the test episodes. Each distinct test keeps its own files under `evaluations`."""
    config, split, started = inputs.config, inputs.dataset["test"], time.monotonic()
    knowledge, groups = inputs.knowledge["test"], inputs.test_episodes
    trial, (_, way, shot) = Trial(split, knowledge, groups, config.data.feed), groups[0].mask.shape
    outcome = trial.run(inputs.model, variables, keep=True)
    arrays = {"accuracies": outcome.accuracies}
    if outcome.attention is not None and shot > 1 and groups[0].mask.all():
        arrays |= attention_examples(trial, outcome)
    if config.eval.grad_cam:
        arrays |= grad_cam_examples(inputs.model, variables, trial)
        if "predicted_attributes" in arrays and (table := inputs.choice.table) and table.columns:
            arrays["attribute_names"] = np.array(table.columns)

    masks = [group.mask for group in groups if not group.mask.all()]
    episodes_id = digest(split.content, *(group.rows for group in groups), *masks)
    name = f"evaluations/{way}way-{shot}shot-{digest(episodes_id, knowledge, repr(inputs.model))[:8]}"
    results = {
        "test": {**estimate(outcome.accuracies)._asdict(), "episodes_id": episodes_id, "details": f"{name}.npz"},
        "protocol": describe(groups),
        "transductive": inputs.model.head.is_transductive,
        **more,
        "seconds": {**more.get("seconds", {}), "test": time.monotonic() - started},
        "data": {
            "layout": inputs.dataset.source.layout,
            "benchmark": inputs.dataset.benchmark,
            "synthetic": inputs.dataset.source.synthetic,
        },
        "device": devices.describe(),
        "versions": _versions(),
        "config": to_record(config),
    }
    chosen = {name: round(float(variables["constants"]["head"][name]), 6) for name in inputs.model.head.candidates[0]}
    results |= {**chosen, "chosen": chosen}
    if devices.is_writer():
        write_arrays(workdir / f"{name}.npz", arrays)
        write_record(workdir / f"{name}.json", results)
    return results


def _versions() -> dict[str, str]:
    from fsljax import __version__

    packages = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "pillow")}
    return {"fsljax": __version__, "python": platform.python_version(), **packages}
