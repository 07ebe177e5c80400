"""What goes into a head, and what comes out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from fsljax.base.errors import InputError


class Task(NamedTuple):
    """One episode. Items are images, then feature maps, then vectors, as they pass through a model.

    >>> task = fsljax.Task(np.zeros((5, 2, 64)), np.zeros((75, 64)), np.ones((5, 2), bool))
    >>> task.flat_support.shape
    (10, 64)
    """

    support: Shaped[Array, "way shot *item"]
    query: Shaped[Array, "queries *item"]
    mask: Bool[Array, "way shot"]  # False where a class has fewer shots than the largest.
    semantics: Float[Array, "way semantic"] | None = None
    support_attributes: Float[Array, "way shot attribute"] | None = None
    # Only training sets these two, and then the queries come class by class in equal numbers.
    query_labels: Int[Array, " queries"] | None = None
    query_attributes: Float[Array, "queries attribute"] | None = None
    class_terms: Any = None  # The head's, if computed ahead. Clear them when you replace the semantics.

    @property
    def flat_support(self) -> Shaped[Array, "shots *item"]:
        return self.support.reshape(self.mask.size, *self.support.shape[2:])

    @property
    def class_vectors(self) -> Float[Array, "way semantic"]:
        assert self.semantics is not None, "a head that reads semantics must say so in needs_semantics"
        return self.semantics

    def with_items(self, flat_support: Array, query: Array) -> "Task":
        return self._replace(support=flat_support.reshape(self.mask.shape + flat_support.shape[1:]), query=query)

    def map_apart(self, function: Callable[[Array], Array]) -> "Task":
        """Passes the support and the queries through `function` as two batches."""
        return self.with_items(function(self.flat_support), function(self.query))

    def map_together(self, function: Callable[[Array], Array]) -> "Task":
        """Passes the support and the queries through `function` as one batch."""
        items = function(jnp.concatenate([self.flat_support, self.query]))
        return self.with_items(items[: self.mask.size], items[self.mask.size :])


class Scores(NamedTuple):
    """What a head returns. Training adds `extra_loss` to the loss of the logits.

    >>> fsljax.Scores(np.zeros((75, 5)), extra_loss=0.1).logits.shape
    (75, 5)
    """

    logits: Float[Array, "queries way"]
    extra_loss: Float[Array, ""] | float = 0.0
    attention: Float[Array, "way shot"] | None = None  # Each shot's weight in its prototype.
    query_attributes: Float[Array, "queries attribute"] | None = None  # As ASL predicts them.


def are_sound(logits: Float[Array, "queries way"]) -> Bool[Array, ""]:
    """Whether every query has a likeliest class. Minus infinity may rule out the others."""
    return (logits < jnp.inf).all() & (logits > -jnp.inf).any(-1).all()


class UnsoundLogits(InputError):
    """Some logit is NaN or infinite."""


def unsound_logits(where: str) -> InputError:
    return UnsoundLogits(
        f"the model's logits are NaN or infinite {where}, so there is no result: "
        "look for huge features or weights, or a division by zero in the head"
    )
