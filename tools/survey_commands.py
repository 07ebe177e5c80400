"""Times each feature through the shell and through Python, on generated data of a small size and of ten times it.

python -m tools.survey_commands [--sizes 1 10] [--interfaces shell python]

The features run in order, from empty caches, so a later one gains from what an earlier one has decoded or embedded.
"""

import argparse
import contextlib
import functools
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fsljax
from tools.bench.work import timed
from tools.scale import write_episodic_jpegs, write_jpegs


class Feature(NamedTuple):
    shell: str
    python: Callable[[], Any] | None = None


def _flags(settings: dict[str, Any]) -> str:
    return " ".join(f"--config.{key}={value}" for key, value in settings.items())


def _features(size: int) -> dict[str, Feature]:
    def train(workdir: str, settings: dict[str, Any]) -> Feature:
        return Feature(
            f"train --config=mini_conv4 --workdir={workdir} {_flags(settings)}",
            lambda: fsljax.run_experiment(fsljax.load_config("mini_conv4", settings), workdir),
        )

    def evaluate(settings: dict[str, Any]) -> Feature:
        return Feature(f"evaluate run {_flags(settings)}", lambda: fsljax.evaluate_run("run", settings))

    def saved() -> fsljax.Classifier:
        return fsljax.Classifier.load("few.safetensors")

    test = {"semantics.path": "vectors.npy", "eval.episodes": 1000 * size, "head.epochs": 20}
    on_images = test | {"data.root": "data", "pretrain.epochs": 1, "pretrain.steps_per_epoch": 2}
    on_features = test | {"data.root": "features"}
    heads, names = ["proto", "logistic", "ptmap", "bayes"], [f"thing {number}" for number in range(10 * size)]
    return {
        "inspect": Feature("inspect data --out=sheet.png"),
        "train": train("run", on_images),
        "evaluate": evaluate({"episode.way": 20, "episode.shot": 20}),
        "episodes": Feature("episodes run --out=episodes.csv", lambda: fsljax.write_episodes("run", "episodes.csv")),
        "evaluate that file": evaluate({"eval.episodes_file": "episodes.csv"}),
        "report": Feature("report run", lambda: fsljax.write_report("run")),
        "train on features": train("on_features", on_features),
        "sweep": Feature(
            f"sweep --config=mini_conv4 --over=model.head={','.join(heads)} --workdir=swept {_flags(on_features)}",
            lambda: fsljax.run_sweep(fsljax.load_config("mini_conv4", on_features), {"model.head": heads}, "swept"),
        ),
        "fit": Feature(
            "fit --model=dinov2 --support=few --out=few.safetensors",
            lambda: fsljax.Classifier.fit("few", "dinov2").save("few.safetensors"),
        ),
        "predict": Feature("predict --classifier=few.safetensors --out=new.csv new", lambda: saved().predict("new")),
        "score": Feature("score --classifier=few.safetensors new", lambda: fsljax.score_classifier(saved(), "new")),
        "fit more": Feature(
            "fit --classifier=few.safetensors --support=new --out=more.safetensors",
            lambda: fsljax.Classifier.fit("new", extending=saved()).save("more.safetensors"),
        ),
        "audit": Feature(
            "audit new --model=dinov2", lambda: fsljax.audit_labels(fsljax.Classifier.fit("new", "dinov2"))
        ),
        "export": Feature("export more.safetensors"),
        "fit to names": Feature(
            f"fit --classes='{','.join(names)}' --out=names.safetensors",
            lambda: fsljax.Classifier.fit(classes=names).save("names.safetensors"),
        ),
        "cache": Feature("cache"),
    }


def _write_inputs(folder: Path, size: int) -> None:
    write_episodic_jpegs(folder, 40 * size)
    write_jpegs(folder / "few", 10, 5 * size)
    write_jpegs(folder / "new", 10, 10 * size, seed=1)
    random, labels = np.random.RandomState(0), np.arange(60).repeat(100 * size)
    features = random.randn(60, 640)[labels] / 4 + random.randn(len(labels), 640)
    (folder / "features").mkdir()
    for name, rows in zip(("train", "val", "test"), np.split(np.arange(len(labels)), 3), strict=True):
        np.savez(folder / "features" / name, features=features[rows].astype(np.float32), labels=labels[rows])


def _in_shell(arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "fsljax.main", *shlex.split(arguments)], check=True, stdout=sys.stderr)


def survey(interface: str, size: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["FSLJAX_CACHE"] = f"{scratch}/cache"
        _write_inputs(Path(scratch), size)
        for name, feature in _features(size).items():
            if work := functools.partial(_in_shell, feature.shell) if interface == "shell" else feature.python:
                print(f"{name:<19} {interface:<6} {size:3}× {timed(work)[0]:6.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--interfaces", nargs="+", choices=("shell", "python"), default=["shell", "python"])
    options = parser.parse_args()
    for interface, size in itertools.product(options.interfaces, options.sizes):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # It has no compiled programs.
            fresh.submit(survey, interface, size).result()


if __name__ == "__main__":
    main()
