"""Times steps, embedding and episodes away from the benchmark's sizes, on generated images with Conv-4.

python -m tools.survey_steps [CASE ...]
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
from tools.bench.work import steady
from tools.scale import write_episodic_jpegs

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


def survey(folder: Path, cases: list[str]) -> None:
    inputs = {"data.root": folder / "data", "semantics.path": folder / "vectors.npy"}
    short = {"pretrain.steps_per_epoch": 5, "joint.steps_per_epoch": 5, "head.steps_per_epoch": 50}
    for case in cases:
        names, settings = CASES[case]
        opened, times = Inputs(load_config("mini_conv4", inputs | short | settings)), []
        for name in names.split():
            work, count = _work(name, opened)
            times.append(f"{name} {1000 * steady(work, repeats=1).seconds / count:.3g} ms")
        print(f"{case:<11}", ", ".join(times), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" ".join(CASES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FSLJAX_CACHE"] = f"{scratch}/cache"
        write_episodic_jpegs(Path(scratch), 40)
        survey(Path(scratch), options.cases)


if __name__ == "__main__":
    main()
