"""Tests finished runs on ordered episodes, as ASL's and AGAM's code does, beside random ones.

    python -m tools.ordered_episodes RUN...

Their test walks the combinations of classes in order, and always takes each class's first images. Its 600 episodes
of CUB therefore share two classes.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

from fsljax.base.files import read_record
from fsljax.base.workdirs import RESULTS_FILE
from fsljax.data.episodes import Episodes, EpisodeShape
from fsljax.data.feeds import make_feed
from fsljax.data.protocols import Group
from fsljax.evaluation.embedding import embed_split
from fsljax.evaluation.episodes import score_episodes
from fsljax.evaluation.intervals import Estimate, estimate
from fsljax.runs.folder import load_run
from fsljax.runs.inputs import Inputs
from fsljax.semantics.conventions import Conventions


def ordered_episodes(shape: EpisodeShape, counts: np.ndarray, count: int) -> Episodes:
    classes = np.array(list(itertools.islice(itertools.combinations(range(len(counts)), shape.way), count)), np.int32)
    rows = (counts.cumsum() - counts)[classes][..., None] + np.arange(shape.shot + shape.query)
    support, query = (part.reshape(len(classes), -1) for part in np.split(rows, [shape.shot], axis=2))
    return Episodes(classes, np.hstack([support, query]).astype(np.int32))


def score_in_order(workdir: Path, count: int) -> Estimate:
    run = load_run(workdir)
    inputs = Inputs(run.config, Conventions.from_record(run.record))
    model, split, shape = inputs.model, inputs.dataset["test"], inputs.test_shape
    feed = make_feed(embed_split(model, run.variables, split, keep=True))
    episodes = Group.of(shape, ordered_episodes(shape, split.counts, count))
    return estimate(score_episodes(model, run.variables, episodes, inputs.knowledge["test"], feed).accuracies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--episodes", type=int, default=600)
    options = parser.parse_args()
    for workdir in options.runs:
        random = read_record(workdir / RESULTS_FILE)["test"]["accuracy"]
        print(f"{workdir}: ordered {score_in_order(workdir, options.episodes)}, random {random:.2f}")
