"""Scoring many episodes a dispatch, on items that are already embedded."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fsljax.base import devices
from fsljax.base.batching import even_share, in_groups
from fsljax.base.progress import progress
from fsljax.data.episodes import Episodes, EpisodeShape, sample_episodes
from fsljax.data.feeds import Chunk, Feed, make_feed
from fsljax.data.store import Split
from fsljax.evaluation.embedding import embed_split
from fsljax.evaluation.intervals import estimate
from fsljax.models.few_shot import FewShotModel
from fsljax.models.task import are_sound, unsound_logits
from fsljax.models.variables import Variables
from fsljax.semantics.knowledge import Knowledge, make_task, query_labels

TRAIN_STREAM, VALIDATION_STREAM, TEST_STREAM = range(3)
VALIDATION_SEED = 0  # The same episodes for every run, so that their validation scores are paired.

_BYTES_PER_BATCH = {"cpu": 1 << 20, "accelerator": 128 << 20}  # On a CPU, what stays in the cache.
_BYTES_PER_DISPATCH = 128 << 20
_QUERY_ORDERS = 1021


class Outcome(NamedTuple):
    accuracies: Float[Any, "*episodes"]
    attention: Float[Any, "*episodes way shot"] | None

    @property
    def percent(self) -> float:
        return estimate(self.accuracies).accuracy


def _query_order(shape: EpisodeShape, episode: Episodes) -> Int[Array, " queries"]:
    """Shuffled, so that a query's place says nothing of its class. A table of orders is cheaper than sorting."""
    in_order = np.tile(np.arange(shape.way * shape.query, dtype=np.int32), (_QUERY_ORDERS, 1))
    orders = np.random.default_rng(0).permuted(in_order, axis=1)
    checksum = (episode.rows * jnp.arange(len(episode.rows))).sum()
    return jnp.asarray(orders)[checksum % _QUERY_ORDERS]


@functools.partial(devices.jit, static_argnums=(0, 1))
def _score_chunk(
    model: FewShotModel,
    shape: EpisodeShape,
    variables: Variables,
    knowledge: Knowledge,
    chunk: Chunk,
    episodes: Episodes,
) -> Outcome:
    terms = None
    if knowledge.semantics is not None:
        terms = model.apply(variables, knowledge.semantics, chunk.take(chunk.positions[0, 0]), method="class_terms")

    def score(positions: Array, episode: Episodes) -> Outcome:
        order, shots = _query_order(shape, episode), shape.way * shape.shot
        positions = jnp.concatenate([positions[:shots], positions[shots:][order]])
        task = make_task(shape, episode, knowledge, lambda part: chunk.take(positions[part]), train=False)
        task = task._replace(class_terms=jax.tree.map(lambda term: term[episode.classes], terms))
        scores: Any = model.apply(variables, task, method="classify")
        accuracy = (scores.logits.argmax(-1) == query_labels(shape)[order]).mean()
        return Outcome(jnp.where(are_sound(scores.logits), accuracy, jnp.nan), scores.attention)  # type: ignore[arg-type]

    return jax.lax.map(lambda batch: jax.vmap(score)(*devices.spread(batch)), (chunk.positions, episodes))


def score_episodes(
    model: FewShotModel,
    variables: Variables,
    shape: EpisodeShape,
    episodes: Episodes,
    knowledge: Knowledge,
    feed: Feed,
    rows: np.ndarray | None = None,
) -> Outcome:
    """`rows` are the episodes' places in the feed's table, where that is not the whole split."""
    count, items = episodes.rows.shape
    episode_bytes = items * feed.item_bytes * model.growth
    budget = _BYTES_PER_BATCH["cpu" if devices.on_cpu() else "accelerator"]
    batch = even_share(count, budget // episode_bytes * jax.device_count())
    steps = even_share(-(-count // batch), _BYTES_PER_DISPATCH // (batch * episode_bytes))

    variables, knowledge = devices.replicate((model.for_classifying(variables), knowledge))
    classes, split_rows = (in_groups(part, steps, batch) for part in episodes)
    chunks = feed.chunks(split_rows if rows is None else in_groups(rows, steps, batch))
    dispatches = (
        functools.partial(_score_chunk, model, shape, variables, knowledge, chunk, Episodes(*drawn))
        for chunk, *drawn in zip(chunks, classes, split_rows, strict=True)
    )
    outcomes = list(progress("episodes", len(classes), devices.ahead(dispatches, 2), unit_scale=steps * batch))
    padded = len(classes) * steps * batch
    outcome = jax.tree.map(
        lambda *parts: np.stack(parts).reshape(padded, *parts[0].shape[2:])[:count], *jax.device_get(outcomes)
    )
    if broken := np.isnan(outcome.accuracies).sum():
        raise unsound_logits(f"in {broken:,} of {count:,} episodes")
    return outcome


class Trial:
    """Fixed episodes of one split, to score any number of weights on."""

    def __init__(
        self,
        split: Split,
        knowledge: Knowledge,
        shape: EpisodeShape,
        count: int,
        seed: int,
        feed: str = "auto",
        *,
        whole_split: bool = False,
    ) -> None:
        self.split, self.shape, self.knowledge, self._feed_kind = split, shape, devices.replicate(knowledge), feed
        stream = TEST_STREAM if split.name == "test" else VALIDATION_STREAM
        self.episodes = sample_episodes(shape, split.counts, seed, stream, range(count))
        used = np.bincount(self.episodes.rows.ravel(), minlength=len(split.labels)) > 0
        # A few episodes need only their own images. Many share the cache entry of the whole split.
        self._wanted = np.flatnonzero(used) if used.mean() < 0.5 and not whole_split else None
        self._rows = (
            None if self._wanted is None else np.searchsorted(self._wanted, self.episodes.rows).astype(np.int32)
        )

    def embed(self, model: FewShotModel, variables: Variables, *, keep: bool) -> Feed:
        return make_feed(embed_split(model, variables, self.split, self._wanted, keep=keep), self._feed_kind)

    def score(self, model: FewShotModel, variables: Variables, embedded: Feed) -> Outcome:
        return score_episodes(model, variables, self.shape, self.episodes, self.knowledge, embedded, self._rows)

    def run(self, model: FewShotModel, variables: Variables, *, keep: bool) -> Outcome:
        return self.score(model, variables, self.embed(model, variables, keep=keep))
