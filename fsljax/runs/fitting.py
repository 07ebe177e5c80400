"""The head stage of a head that is fitted in closed form."""

import time

import numpy as np

from fsljax.base.progress import log
from fsljax.data.episodes import EpisodeShape
from fsljax.data.feeds import make_feed
from fsljax.data.noise import Noise
from fsljax.evaluation.embedding import embed_split
from fsljax.evaluation.episodes import VALIDATION_SEED, Trial
from fsljax.models.heads.base import FittedHead
from fsljax.models.variables import Variables, merged
from fsljax.runs.inputs import Inputs
from fsljax.training.loop import Trained


def fit_head(inputs: Inputs, variables: Variables) -> Trained:
    """Its settings are chosen on 1-shot, 5-shot and noisy episodes alike, whatever the run tests on."""
    model, config, train, val = inputs.model, inputs.config, inputs.dataset["train"], inputs.dataset["val"]
    assert isinstance(model.head, FittedHead)
    features, knowledge = embed_split(model, variables, train, keep=True), inputs.knowledge["train"]
    embedded, started = make_feed(embed_split(model, variables, val, keep=True), config.data.feed), time.monotonic()
    semantics = knowledge.semantics
    if semantics is None and knowledge.image_attributes is not None:
        semantics = (
            np.add.reduceat(knowledge.image_attributes, train.counts.cumsum() - train.counts) / train.counts[:, None]
        )

    smallest = int(val.counts.min())
    way, shot = min(5, len(val.classes)), max(1, min(5, smallest // 2))
    mixes = [(1, "none"), (shot, "none"), *[(shot, "paper")] * (shot > 2)]
    shapes = [EpisodeShape(way, shots, min(15, smallest - shot), Noise(kind)) for shots, kind in mixes]
    count, known = config.validation.episodes, inputs.knowledge["val"]
    trials = [Trial(val, known, shape, count, VALIDATION_SEED, whole_split=True) for shape in shapes]

    def score(fitted: dict) -> float:
        return float(
            np.mean([trial.score(model, {"fitted": {"head": fitted}}, embedded).accuracies for trial in trials])
        )

    fitted, settings = model.head.fit(features, train.labels, semantics, score)  # type: ignore[arg-type]
    log.info(f"head: fitted with {', '.join(f'{name} {value:g}' for name, value in settings.items())}")
    summary = {"settings": settings, "val_accuracy": 100 * score(fitted), "seconds": time.monotonic() - started}
    return Trained(merged(variables, {"fitted": {"head": fitted}}), summary)
