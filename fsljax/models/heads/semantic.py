"""Semantic sample and feature attention (Baran and Cinbis, Neurocomputing 2022), with PN and AM3."""

import math
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsljax.models.heads.base import Head, equal_weights, inner, squared_distances, weighted_sum
from fsljax.models.layers import dense
from fsljax.models.task import Scores, Task


class TwoLayers(nn.Module):
    hidden: int
    outputs: int
    dropout: float

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch inputs"], *, train: bool) -> Float[Array, "*batch outputs"]:
        hidden = nn.Dropout(self.dropout, deterministic=not train, name="drop")(dense(inputs, self.hidden, "hidden"))
        return dense(nn.relu(hidden), self.outputs, "output")


class SemanticHead(Head):
    """Prototypes shaped by class semantics ψ. With every switch off it is the prototypical network.

        prototype θ = α · h ⊙ Σ attention · φ(support) + (1 − α) · τ
        logit = −‖h ⊙ φ(query) − θ‖² / temperature

    Attributes:
        sample_attention: weigh a class's shots by their agreement with ψ, in place of equally.
        feature_attention: predict the scale h of each feature from ψ, in place of 1.
        prior: mix in the prototype τ predicted from ψ, by the `fixed` α or by a `learned` one (AM3).
    """

    sample_attention: bool = False
    feature_attention: bool = False
    prior: Literal["none", "fixed", "learned"] = "none"
    alpha: float = 0.85
    temperature: float = 32.0
    attention_width: int = 32
    prior_width: int = 300

    @property
    def needs_semantics(self) -> bool:
        return self.sample_attention or self.feature_attention or self.prior != "none"

    @property
    def has_weights(self) -> bool:
        return self.needs_semantics

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        attention = self._attend_to_samples(task, train) if self.sample_attention else equal_weights(task.mask)
        prototypes = weighted_sum(attention, task.support)
        if self.feature_attention:
            scale = self._attend_to_features(task)
            prototypes = scale * prototypes
        if self.prior != "none":
            prototypes = self._mix_with_prior(prototypes, task, train)

        if self.feature_attention:  # Expanded, so that no query is scaled once for each class.
            distances = inner(task.query**2, scale**2) - 2 * inner(task.query, scale * prototypes)
            distances += (prototypes**2).sum(-1)
        else:
            distances = squared_distances(task.query, prototypes)
        return Scores(-distances / self.temperature, attention=attention if self.sample_attention else None)

    @nn.nowrap
    def _attend_to_samples(self, task: Task, train: bool) -> Float[Array, "way shot"]:
        width = self.attention_width
        visual = TwoLayers(width, width, dropout=0.2, name="visual_key")(task.support, train=train)
        semantic = TwoLayers(width, width, dropout=0.6, name="semantic_key")(task.class_vectors, train=train)
        # Scaled before the sum: XLA would fuse a later scale into the softmax, whose largest term could then overflow.
        return nn.softmax((visual * (semantic / math.sqrt(width))[:, None]).sum(-1), where=task.mask)

    @nn.nowrap
    def _attend_to_features(self, task: Task) -> Float[Array, "way dim"]:
        mixture = nn.softmax(dense(task.class_vectors, self.attention_width, "feature_hidden"))
        return dense(mixture, task.support.shape[-1], "feature_output")

    @nn.nowrap
    def _mix_with_prior(self, visual: Float[Array, "way dim"], task: Task, train: bool) -> Float[Array, "way dim"]:
        prior = TwoLayers(self.prior_width, visual.shape[-1], dropout=0.4, name="prior")(
            task.class_vectors, train=train
        )
        if self.prior == "learned":
            alpha = nn.sigmoid(TwoLayers(self.prior_width, 1, dropout=0.4, name="mixing")(prior, train=train))
        else:  # A variable, so that several values can train side by side under vmap.
            alpha = self.variable("constants", "alpha", jnp.float32, self.alpha).value
        return alpha * visual + (1 - alpha) * prior
