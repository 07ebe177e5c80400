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
from fsljax.config.bearing import report_idle
from fsljax.config.loading import to_record, with_overrides
from fsljax.config.setting import Bears
from fsljax.defaults import keys_bearing_on
from fsljax.evaluation.episodes import Trial
from fsljax.evaluation.examples import attention_examples, grad_cam_examples
from fsljax.evaluation.intervals import estimate
from fsljax.formats.arrays import write_arrays
from fsljax.models.variables import Variables, flat
from fsljax.runs.checks import check_for_testing, check_unseen
from fsljax.runs.folder import load_run, warn_if_edited
from fsljax.runs.initial import check_fit, variable_shapes
from fsljax.runs.inputs import Inputs
from fsljax.runs.provenance import classes_seen_in
from fsljax.semantics.conventions import Conventions

Results = dict[str, Any]


def evaluate_run(workdir: str | Path, overrides: Mapping[str, Any] | None = None) -> Results:
    """Tests a finished run again: at another way or shot, under noise, or on other data.

    >>> accuracy = fsljax.evaluate_run("runs/demo", {"episode.way": 10})["test"]["accuracy"]
    """
    workdir, overrides = local_path(workdir), overrides or {}
    run = load_run(workdir)
    config, free = with_overrides(run.config, overrides), keys_bearing_on(Bears.TEST)
    if fixed := [key for key in overrides if key not in free and config[key] != run.config[key]]:
        raise InputError(f"{listed(fixed)} was fixed by training: evaluate can change only {listed(free, 99)}")
    inputs = Inputs(config, Conventions.from_record(run.record))
    report_idle(overrides, dataclasses.replace(inputs.plan, only_tests=True).idle_settings())
    warn_if_edited(workdir, run.record, inputs.model)
    check_for_testing(inputs)
    check_unseen(inputs, classes_seen_in(run.record), "the run was")
    mend = "Use the model, and the kind of data and semantics, that they were trained with"
    check_fit(flat(run.variables), variable_shapes(inputs), workdir, mend, whole=True)
    return run_test(inputs, run.variables, workdir)


def run_test(inputs: Inputs, variables: Variables, workdir: Path, **more: Any) -> Results:
    """Scores the test episodes. Each distinct test keeps its own files under `evaluations`."""
    config, split, shape, started = inputs.config, inputs.dataset["test"], inputs.test_shape, time.monotonic()
    knowledge = inputs.knowledge["test"]
    trial = Trial(split, knowledge, shape, config.eval.episodes, config.eval.seed, config.data.feed)
    outcome = trial.run(inputs.model, variables, keep=True)
    arrays = {"accuracies": outcome.accuracies}
    if outcome.attention is not None and shape.shot > 1:
        arrays |= attention_examples(trial, outcome)
    if config.eval.grad_cam:
        arrays |= grad_cam_examples(inputs.model, variables, trial)
        if "predicted_attributes" in arrays and (table := inputs.choice.table) and table.columns:
            arrays["attribute_names"] = np.array(table.columns)

    episodes_id = digest(split.content, trial.episodes.rows)
    name = f"evaluations/{shape.way}way-{shape.shot}shot-{digest(episodes_id, knowledge, repr(inputs.model))[:8]}"
    results = {
        "test": {**estimate(outcome.accuracies)._asdict(), "episodes_id": episodes_id, "details": f"{name}.npz"},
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
