"""Testing a model, and writing down what was measured."""

import importlib.metadata
import platform
import time
from pathlib import Path
from typing import Any

import numpy as np

from fsljax import devices
from fsljax.config import to_record
from fsljax.evaluation.episodes import Trial
from fsljax.evaluation.examples import attention_examples, grad_cam_examples
from fsljax.evaluation.intervals import estimate
from fsljax.files import digest, write_record
from fsljax.formats.arrays import write_arrays
from fsljax.models.few_shot import Variables
from fsljax.problem import Problem
from fsljax.weights import ALPHA, flat

Results = dict[str, Any]


def run_test(problem: Problem, variables: Variables, workdir: Path, **more: Any) -> Results:
    """Scores the test episodes. Each distinct test keeps its own files under `evaluations`."""
    config, split, shape, started = problem.config, problem.dataset["test"], problem.test_shape, time.monotonic()
    knowledge = problem.knowledge["test"]
    trial = Trial(split, knowledge, shape, config.eval.episodes, config.eval.seed, config.data.feed)
    outcome = trial.run(problem.model, variables, keep=True)
    arrays = {"accuracies": outcome.accuracies}
    if outcome.attention is not None and shape.shot > 1:
        arrays |= attention_examples(trial, outcome)
    if config.eval.grad_cam:
        arrays |= grad_cam_examples(problem.model, variables, trial)
        if "predicted_attributes" in arrays and problem.attributes and problem.attributes.columns:
            arrays["attribute_names"] = np.array(problem.attributes.columns)

    episodes_id = digest(split.content, trial.episodes.rows)
    name = f"evaluations/{shape.way}way-{shape.shot}shot-{digest(episodes_id, knowledge, repr(problem.model))[:8]}"
    results = {
        "test": {**estimate(outcome.accuracies)._asdict(), "episodes_id": episodes_id, "details": f"{name}.npz"},
        **more,
        "seconds": {**more.get("seconds", {}), "test": time.monotonic() - started},
        "data": {
            "layout": problem.dataset.source.layout,
            "benchmark": problem.dataset.benchmark,
            "synthetic": problem.dataset.source.synthetic,
        },
        "device": devices.describe(),
        "versions": _versions(),
        "config": to_record(config),
    }
    if ALPHA in flat(variables):
        results["alpha"] = round(float(flat(variables)[ALPHA]), 6)
    if devices.is_writer():
        write_arrays(workdir / f"{name}.npz", arrays)
        write_record(workdir / f"{name}.json", results)
    return results


def _versions() -> dict[str, str]:
    from fsljax import __version__

    packages = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "pillow")}
    return {"fsljax": __version__, "python": platform.python_version(), **packages}
