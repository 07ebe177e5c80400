"""Scoring many episodes a dispatch, on items that are already embedded."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fsljax.base import devices
from fsljax.base.batching import even_share, in_groups
from fsljax.base.progress import progress
from fsljax.data.episodes import EpisodeShape
from fsljax.data.feeds import Chunk, Feed, make_feed
from fsljax.data.protocols import Group, draw_groups
from fsljax.data.store import Split
from fsljax.evaluation.embedding import embed_split
from fsljax.evaluation.inductive import check_inductive
from fsljax.evaluation.intervals import estimate
from fsljax.models.few_shot import FewShotModel
from fsljax.models.task import are_sound, unsound_logits
from fsljax.models.variables import Variables
from fsljax.semantics.knowledge import Knowledge, task_to_test

TRAIN_STREAM, VALIDATION_STREAM, TEST_STREAM = range(3)
VALIDATION_SEED = 0  # The same episodes for every run, so that their validation scores are paired.

_BYTES_PER_BATCH = {"cpu": 1 << 20, "accelerator": 128 << 20}  # On a CPU, what stays in the cache.
_BYTES_PER_DISPATCH = 128 << 20
_QUERY_ORDERS = 1021


class Outcome(NamedTuple):
    accuracies: Float[Any, "*episodes"]
    attention: Float[Any, "*some way shot"] | None  # Of the first group's episodes.

    @property
    def percent(self) -> float:
        return estimate(self.accuracies).accuracy


def _query_order(episode: Group) -> Int[Array, " queries"]:
    """Shuffled, so that a query's place says nothing of its class. A table of orders is cheaper than sorting."""
    in_order = np.tile(np.arange(len(episode.labels), dtype=np.int32), (_QUERY_ORDERS, 1))
    orders = np.random.default_rng(0).permuted(in_order, axis=1)
    checksum = (episode.rows * jnp.arange(len(episode.rows))).sum()
    return jnp.asarray(orders)[checksum % _QUERY_ORDERS]


@functools.partial(devices.jit, static_argnums=0)
def _score_chunk(
    model: FewShotModel, variables: Variables, knowledge: Knowledge, chunk: Chunk, group: Group
) -> Outcome:
    terms = None
    if knowledge.semantics is not None:
        terms = model.apply(variables, knowledge.semantics, chunk.take(chunk.positions[0, 0]), method="class_terms")

    def score(positions: Array, episode: Group) -> Outcome:
        order, shots = _query_order(episode), episode.mask.size
        positions = jnp.concatenate([positions[:shots], positions[shots:][order]])
        task = task_to_test(episode, knowledge, lambda part: chunk.take(positions[part]))
        task = task._replace(class_terms=jax.tree.map(lambda term: term[episode.classes], terms))
        scores: Any = model.apply(variables, task, method="classify")
        accuracy = (scores.logits.argmax(-1) == episode.labels[order]).mean()
        return Outcome(jnp.where(are_sound(scores.logits), accuracy, jnp.nan), scores.attention)  # type: ignore[arg-type]

    return jax.lax.map(lambda batch: jax.vmap(score)(*devices.spread(batch)), (chunk.positions, group))


def score_episodes(
    model: FewShotModel,
    variables: Variables,
    group: Group,
    knowledge: Knowledge,
    feed: Feed,
    rows: np.ndarray | None = None,
) -> Outcome:
    """`rows` are the episodes' places in the feed's table, where that is not the whole split."""
    count, items = group.rows.shape
    episode_bytes = items * feed.item_bytes * model.growth
    budget = _BYTES_PER_BATCH["cpu" if devices.on_cpu() else "accelerator"]
    batch = even_share(count, budget // episode_bytes * jax.device_count())
    steps = even_share(-(-count // batch), _BYTES_PER_DISPATCH // (batch * episode_bytes))

    variables, knowledge = devices.replicate((model.for_classifying(variables), knowledge))
    rows = group.rows if rows is None else rows
    if model.head_code and not model.head.is_transductive:  # The tests check the built-in ones.
        check_inductive(model, variables, knowledge, next(feed.chunks(rows[:1])), group.first)
    parts = [Group(*part) for part in zip(*(in_groups(field, steps, batch) for field in group), strict=True)]
    dispatches = (
        functools.partial(_score_chunk, model, variables, knowledge, chunk, part)
        for chunk, part in zip(feed.chunks(in_groups(rows, steps, batch)), parts, strict=True)
    )
    outcomes = list(progress("episodes", len(parts), devices.ahead(dispatches, 2), unit_scale=steps * batch))
    padded = len(parts) * steps * batch
    outcome = jax.tree.map(
        lambda *pieces: np.stack(pieces).reshape(padded, *pieces[0].shape[2:])[:count], *jax.device_get(outcomes)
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
        groups: Sequence[Group],
        feed: str = "auto",
        *,
        whole_split: bool = False,
    ) -> None:
        self.split, self.groups, self.knowledge, self._feed_kind = split, groups, devices.replicate(knowledge), feed
        used = np.zeros(len(split.labels), bool)
        for group in groups:
            used[group.rows] = True
        # A few episodes need only their own images. Many share the cache entry of the whole split.
        self._wanted = np.flatnonzero(used) if used.mean() < 0.5 and not whole_split else None
        places = used.cumsum(dtype=np.int32) - 1
        self._rows = [None if self._wanted is None else places[group.rows] for group in groups]

    @classmethod
    def for_validation(
        cls, split: Split, knowledge: Knowledge, shape: EpisodeShape, count: int, feed: str = "auto", **options: bool
    ) -> "Trial":
        groups = draw_groups(shape, split.counts, VALIDATION_SEED, VALIDATION_STREAM, count)
        return cls(split, knowledge, groups, feed, **options)

    def embed(self, model: FewShotModel, variables: Variables, *, keep: bool) -> Feed:
        return make_feed(embed_split(model, variables, self.split, self._wanted, keep=keep), self._feed_kind)

    def score(self, model: FewShotModel, variables: Variables, embedded: Feed) -> Outcome:
        outcomes = [
            score_episodes(model, variables, group, self.knowledge, embedded, rows)
            for group, rows in zip(self.groups, self._rows, strict=True)
        ]
        order = np.concatenate([group.numbers for group in self.groups]).argsort()
        return Outcome(np.concatenate([outcome.accuracies for outcome in outcomes])[order], outcomes[0].attention)

    def run(self, model: FewShotModel, variables: Variables, *, keep: bool) -> Outcome:
        return self.score(model, variables, self.embed(model, variables, keep=keep))
