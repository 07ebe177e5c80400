"""Semantic sample and feature attention (Baran and Cinbis, Neurocomputing 2022), with PN and AM3."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import optax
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


class ClassTerms(NamedTuple):
    """What ψ alone decides. Each is None where its switch is off."""

    key: Float[Array, "classes attention_width"] | None
    scale: Float[Array, "classes dim"] | None
    prior: Float[Array, "classes dim"] | None
    alpha: Float[Array, "classes 1"] | None


class SemanticHead(Head):
    """Prototypes shaped by class semantics ψ. With every switch off it is the prototypical network.

        prototype θ = α · h ⊙ Σ attention · φ(support) + (1 − α) · τ
        logit = −‖h ⊙ φ(query) − θ‖² / temperature

    Attributes:
        sample_attention: weigh a class's shots by their agreement with ψ, in place of equally.
        feature_attention: predict the scale h of each feature from ψ, in place of 1.
        prior: mix in the prototype τ predicted from ψ, by the `fixed` α or by a `learned` one (AM3).
        alpha: the fixed one, or several to choose from.
        attention_share: of the learning rate, for sample attention. At the full 0.1 its visual units die.
        mixing_share: the same for the learned α, which would saturate before the prior has learned anything.
    """

    sample_attention: bool = False
    feature_attention: bool = False
    prior: Literal["none", "fixed", "learned"] = "none"
    alpha: float | tuple[float, ...] = 0.85
    temperature: float = 32.0
    attention_width: int = 32
    prior_width: int = 300
    attention_share: float = 1.0
    mixing_share: float = 1.0

    @property
    def needs_semantics(self) -> bool:
        return self.sample_attention or self.feature_attention or self.prior != "none"

    @property
    def has_weights(self) -> bool:
        return self.needs_semantics

    @property
    def rate_shares(self) -> Mapping[str, float]:
        return {"visual_key": self.attention_share, "semantic_key": self.attention_share, "mixing": self.mixing_share}

    @property
    def candidates(self) -> Sequence[Mapping[str, float]]:
        alphas = self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)
        return [{"alpha": alpha} for alpha in alphas] if self.prior == "fixed" else [{}]

    @nn.compact
    def class_terms(self, semantics: Float[Array, "classes semantic"] | None, dim: int, *, train: bool) -> ClassTerms:
        key = scale = prior = alpha = None
        if semantics is None:
            return ClassTerms(key, scale, prior, alpha)
        if self.sample_attention:
            width = self.attention_width
            # Scaled here: XLA would fuse a later scale into the softmax, whose largest term could then overflow.
            key = TwoLayers(width, width, dropout=0.6, name="semantic_key")(semantics, train=train) / math.sqrt(width)
        if self.feature_attention:
            scale = dense(nn.softmax(dense(semantics, self.attention_width, "feature_hidden")), dim, "feature_output")
        if self.prior != "none":
            prior = TwoLayers(self.prior_width, dim, dropout=0.4, name="prior")(semantics, train=train)
            if self.prior == "learned":
                slowed = optax.scale_gradient(prior, self.mixing_share)  # Or the prior itself would saturate α.
                alpha = nn.sigmoid(TwoLayers(self.prior_width, 1, dropout=0.4, name="mixing")(slowed, train=train))
            else:  # A variable, so that several values can train side by side under vmap.
                first = self.candidates[0]["alpha"]
                alpha = jnp.full((len(prior), 1), self.variable("constants", "alpha", jnp.float32, first).value)
        return ClassTerms(key, scale, prior, alpha)

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        semantics = task.class_vectors if self.needs_semantics else None
        key, scale, prior, alpha = task.class_terms or self.class_terms(semantics, task.query.shape[-1], train=train)

        attention = equal_weights(task.mask)
        if key is not None:
            width = self.attention_width
            visual = TwoLayers(width, width, dropout=0.2, name="visual_key")(task.support, train=train)
            attention = nn.softmax((visual * key[:, None]).sum(-1), where=task.mask)
        prototypes = weighted_sum(attention, task.support)
        if scale is not None:
            prototypes = scale * prototypes
        if prior is not None and alpha is not None:
            prototypes = alpha * prototypes + (1 - alpha) * prior

        if scale is not None:  # Expanded, so that no query is scaled once for each class.
            distances = inner(task.query**2, scale**2) - 2 * inner(task.query, scale * prototypes)
            distances += (prototypes**2).sum(-1)[None]
        else:
            distances = squared_distances(task.query, prototypes)
        return Scores(-distances / self.temperature, attention=attention if self.sample_attention else None)
