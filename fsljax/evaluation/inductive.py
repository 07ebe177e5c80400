"""Checking that a head which claims to be inductive is so."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.data.feeds import Chunk
from fsljax.data.protocols import Group
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables
from fsljax.semantics.knowledge import Knowledge, task_to_test

_MOST_INFLUENCE = 1e-3  # As a share of the logits' range. Rounding stays below it.


def check_inductive(
    model: FewShotModel, variables: Variables, knowledge: Knowledge, chunk: Chunk, episode: Group
) -> None:
    if _influence(model, variables, knowledge, chunk, episode) > _MOST_INFLUENCE:
        raise InputError(
            "a query's logits depend on the other queries, so the head is not inductive: "
            "if that is meant, give it `is_transductive = True`"
        )


@functools.partial(devices.jit, static_argnums=0)
def _influence(
    model: FewShotModel, variables: Variables, knowledge: Knowledge, chunk: Chunk, episode: Group
) -> Float[Array, ""]:
    """How far the logits of each half of the queries move, when copies of the first query replace the other half."""
    task = task_to_test(episode, knowledge, lambda part: chunk.take(chunk.positions[part]))
    places, half = np.arange(len(episode.labels)), len(episode.labels) // 2
    kept = np.stack([places >= 0, places < half, places >= half])

    def margins(chosen: Array) -> Float[Array, "queries way"]:
        scores: Any = model.apply(variables, task._replace(query=task.query[chosen]), method="classify")
        behind = scores.logits - scores.logits.max(1, keepdims=True)
        return jnp.where(jnp.isneginf(behind), 1, behind)  # A class that is ruled out.

    found = jax.lax.map(margins, kept * places)
    return (jnp.abs(found - found[:1]) * kept[..., None]).max() / jnp.abs(found[0]).max()
