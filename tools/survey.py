"""Times each kind of work away from the benchmark's sizes, on generated images with Conv-4.

python -m tools.survey api [CASE ...]   # compiled steps, embedding and episodes, through Python
python -m tools.survey commands         # whole commands, with cold caches and then with warm ones
"""

import argparse
import functools
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fsljax import load_config
from fsljax.evaluation.embedding import embed_split
from fsljax.evaluation.episodes import Trial
from fsljax.models.heads.base import FittedHead
from fsljax.models.variables import without_backbone
from fsljax.runs import stages
from fsljax.runs.fitting import fit_head
from fsljax.runs.initial import fresh_variables
from fsljax.runs.inputs import Inputs
from tools.bench.stepping import first_epoch
from tools.bench.work import steady, timed
from tools.scale import write_jpegs

EVERY_WORK, ON_FEATURES = "pretrain head joint embed episode", "head episode"
CASES = {
    "84px": (EVERY_WORK, {}),
    "32px": ("pretrain joint embed", {"data.image_size": 32}),
    "224px": (
        "pretrain joint embed",
        {"data.image_size": 224, "pretrain.steps_per_epoch": 1, "joint.steps_per_epoch": 1},
    ),
    "20-way": ("head joint episode", {"episode.way": 20, "joint.steps_per_epoch": 2}),
    "1-shot": ("head joint episode", {"episode.shot": 1}),
    "20-shot": ("head joint episode", {"episode.shot": 20}),
    "tf.data": ("pretrain head joint episode", {"data.feed": "tfdata"}),
    "asl": (ON_FEATURES, {"model.attention": "asl", "model.pooling": "flatten", "model.head": "proto"}),
    **{head: (ON_FEATURES, {"model.head": head}) for head in ("feat", "relation")},
    **{head: ("episode", {"model.head": head}) for head in ("bayes", "matching", "median", "similarity")},
}
_SHORT = "--config.pretrain.epochs=1 --config.pretrain.steps_per_epoch=2 --config.head.epochs=20"
COMMANDS = {
    "inspect": "inspect data --out=sheet.png",
    "train": f"--config=mini_conv4 --workdir=RUN --config.data.root=data --config.semantics.path=vectors.npy {_SHORT}",
    "evaluate": "evaluate RUN --config.episode.way=20 --config.episode.shot=20",
    "report": "report RUN",
    "fit": "fit --model=dinov2 --support=few --out=few.safetensors",
    "predict": "predict --classifier=few.safetensors --out=new.csv new",
    "audit": "audit few --model=dinov2 --out=audit.csv",
}


def _write_data(folder: Path) -> None:
    write_jpegs(folder / "all", 60, 40)
    for index, members in enumerate(sorted((folder / "all").iterdir())):
        (split := folder / "data" / ("train", "val", "test")[index // 20]).mkdir(parents=True, exist_ok=True)
        members.rename(split / members.name)
    np.save(folder / "vectors.npy", np.random.RandomState(0).rand(60, 300))


def _work(name: str, opened: Inputs) -> tuple[Callable[[], Any], int]:
    """A function to time, and the steps, images or episodes that it does."""
    model, variables, split = opened.model, fresh_variables(opened), opened.dataset["test"]
    if name == "embed":
        return lambda: embed_split(model, variables, split, keep=False)[0], len(split.labels)
    if name == "episode":
        if isinstance(model.head, FittedHead):
            variables = fit_head(opened, variables).variables
        count = 100 if model.attention or model.head.takes_maps else 2000
        trial = Trial.for_validation(split, opened.knowledge["test"], opened.test_shape, count, opened.config.data.feed)
        embedded = trial.embed(model, variables, keep=True)
        return lambda: trial.score(model, variables, embedded).accuracies.mean(), count
    if name == "pretrain":
        stage, variables = stages.pretraining_stage(opened, variables)
    elif name == "head":
        stage, variables = stages.head_stage(opened, variables), without_backbone(variables)
    else:
        stage = stages.joint_stage(opened, variables)
    return first_epoch(stage, variables), stage.steps_per_epoch


def survey_api(folder: Path, cases: list[str]) -> None:
    inputs = {"data.root": folder / "data", "semantics.path": folder / "vectors.npy"}
    short = {"pretrain.steps_per_epoch": 5, "joint.steps_per_epoch": 5, "head.steps_per_epoch": 50}
    for case in cases:
        names, settings = CASES[case]
        opened, times = Inputs(load_config("mini_conv4", inputs | short | settings)), []
        for name in names.split():
            work, count = _work(name, opened)
            times.append(f"{name} {1000 * steady(work, repeats=1).seconds / count:.3g} ms")
        print(f"{case:<11}", ", ".join(times), flush=True)


def survey_commands(folder: Path) -> None:
    write_jpegs(folder / "few", 10, 5)
    write_jpegs(folder / "new", 10, 20, seed=1)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)}
    for caches in ("cold", "warm"):
        for name, arguments in COMMANDS.items():
            command = [sys.executable, "-m", "fsljax.main", *shlex.split(arguments.replace("RUN", caches))]
            options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
            print(
                f"{name:<9} {caches} {timed(functools.partial(subprocess.run, command, **options))[0]:5.1f} s",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("interface", choices=("api", "commands"))
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" ".join(CASES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FSLJAX_CACHE"] = f"{scratch}/cache"
        _write_data(folder := Path(scratch))
        if options.interface == "api":
            survey_api(folder, options.cases)
        else:
            survey_commands(folder)


if __name__ == "__main__":
    main()
