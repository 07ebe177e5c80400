"""The head stage of a head that is fitted in one call, and not by gradient steps."""

import dataclasses
import time

import numpy as np

from fsljax.base.progress import log
from fsljax.data.episodes import EpisodeShape
from fsljax.data.feeds import make_feed
from fsljax.data.noise import Noise
from fsljax.data.store import Split
from fsljax.evaluation.embedding import embed_split
from fsljax.evaluation.episodes import Trial
from fsljax.models.heads.base import FittedHead
from fsljax.models.variables import Variables, merged
from fsljax.runs.inputs import Inputs
from fsljax.training.loop import Trained


def fit_head(inputs: Inputs, variables: Variables) -> Trained:
    model, config, train, val = inputs.model, inputs.config, inputs.dataset["train"], inputs.dataset["val"]
    assert isinstance(model.head, FittedHead)
    features, knowledge = embed_split(model, variables, train, keep=True), inputs.knowledge["train"]
    embedded, started = make_feed(embed_split(model, variables, val, keep=True), config.data.feed), time.monotonic()
    semantics = knowledge.semantics
    if semantics is None and knowledge.image_attributes is not None:
        semantics = (
            np.add.reduceat(knowledge.image_attributes, train.counts.cumsum() - train.counts) / train.counts[:, None]
        )

    shapes = _mixture(val, model.head.is_transductive) if model.head.serves_every_shot else [inputs.validation_shape]
    count, known = config.validation.episodes, inputs.knowledge["val"]
    trials = [Trial.for_validation(val, known, shape, count, whole_split=True) for shape in shapes]

    def score(fitted: dict) -> float:
        return float(
            np.mean([trial.score(model, {"fitted": {"head": fitted}}, embedded).accuracies for trial in trials])
        )

    fitted, settings = model.head.fit(features, train.labels, semantics, score)  # type: ignore[arg-type]
    if settings:
        log.info(f"head: fitted with {', '.join(f'{name} {value:g}' for name, value in settings.items())}")
    summary = {"settings": settings, "val_accuracy": 100 * score(fitted), "seconds": time.monotonic() - started}
    return Trained(merged(variables, {"fitted": {"head": fitted}}), summary)


def _mixture(val: Split, is_transductive: bool) -> list[EpisodeShape]:
    """1-shot, 5-shot and noisy episodes alike, whatever the run tests on. Imbalanced ones too, where that matters."""
    smallest = int(val.counts.min())
    way, shot = min(5, len(val.classes)), max(1, min(5, smallest // 2))
    clean = [EpisodeShape(way, shots, min(15, smallest - shot)) for shots in (1, shot)]
    noisy = [dataclasses.replace(clean[1], noise=Noise("paper"))] if shot > 2 else []
    imbalanced = [dataclasses.replace(shape, dirichlet=2.0) for shape in clean] if is_transductive else []
    return clean + noisy + imbalanced
