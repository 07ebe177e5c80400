"""A closed-form Bayesian head. docs/bayes.md derives it, and bayes_fit.py fits it."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsljax.base.errors import InputError
from fsljax.models.heads import bayes_fit
from fsljax.models.heads.base import FittedHead, cosines, inner, support_targets, unit
from fsljax.models.heads.bayes_fit import Fitted
from fsljax.models.layers import like
from fsljax.models.task import Scores, Task

_NOISE_RATE, _NOISE_RATE_WEIGHT = 0.2, 2.0  # The guess that each episode's own estimate starts from, in images.
_OUTLIERS_PER_WRONG_LABEL = 0.3
_MISS_ALLOWED = 2.0  # Times what chance gives.


class Evidence(NamedTuple):
    total: Float[Array, "*batch way dim"]
    images: Float[Array, "*batch way 1"]

    @classmethod
    def of(cls, shares: Float[Array, "n way"], support: Float[Array, "n dim"]) -> "Evidence":
        return cls(inner(shares.T, support.T), shares.sum(0)[:, None])

    def without(self, image: Float[Array, " dim"], share: Float[Array, " way"]) -> "Evidence":
        return Evidence(self.total - share[:, None] * image[None], self.images - share[:, None])

    def posterior(self, prior: Float[Array, "way dim"], spread: Float[Array, " dim"]) -> tuple[Array, Array]:
        """The mean and the variance of a class's next image."""
        prior, spread = like(prior, self.total), like(spread, self.total)
        shrinkage = 1 + self.images * spread
        return (prior + spread * self.total) / shrinkage, 1 + spread / shrinkage


class Belief(NamedTuple):
    """What the names and the shots say of an episode's classes."""

    fitted: Fitted
    prior: Float[Array, "way dim"]
    evidence: Evidence
    lenders: Float[Array, "way base"]  # Each training class's share in the precision on the leading axes.

    def log_densities(self, query: Float[Array, "queries dim"], evidence: Evidence) -> Float[Array, "queries way"]:
        """Gaussian. The evidence has a first axis, of length 1 or with an entry for each query."""
        fitted, rank = self.fitted, self.fitted.precisions.shape[-1]
        mean, variance = (part.swapaxes(0, 1) for part in evidence.posterior(self.prior, fitted.spread))
        offsets = (query[None] - mean) * jax.lax.rsqrt(variance)
        leading, rest = jnp.split(offsets, [rank], axis=-1)
        precision = jnp.einsum("wb,bij->wij", self.lenders, fitted.precisions, precision="highest")
        distances = (jnp.matmul(leading, precision, precision="highest") * leading).sum(-1) + (rest**2).sum(-1)
        volumes = jnp.log(variance).sum(-1) + inner(self.lenders, fitted.log_determinants[None])
        return -0.5 * (distances + volumes).T


class Bayes(FittedHead):
    """Images scatter around their class's centre, and the centre around what its name predicts.

    Attributes:
        semantics: predict centres from names. Without it every class starts from the mean image.
        neighbours: move the prediction toward training classes that look and read alike.
        covariances: borrow the shape of a class's scatter from those classes.
        rounds: of expectation-maximisation over wrong labels. 0 trusts every label.
        cautious: lean less on the training classes where they are few, or unlike the support.
    """

    semantics: bool = True
    neighbours: bool = True
    covariances: bool = True
    rounds: int = 3
    cautious: bool = True

    @property
    def needs_semantics(self) -> bool:
        return self.semantics

    @property
    def works_without_shots(self) -> bool:
        return self.semantics

    @property
    def serves_every_shot(self) -> bool:
        return True

    @nn.nowrap
    def fit(
        self, features: np.ndarray, labels: np.ndarray, semantics: np.ndarray | None, score: Callable[[dict], float]
    ) -> tuple[dict, dict[str, float]]:
        off = {
            "ridge name_trust name_sharpness": not self.semantics,
            "neighbour_share": not self.neighbours,
            "borrowed_share": not self.covariances,
            "tempering": not self.rounds,
        }
        zeroed = [name for names, is_off in off.items() if is_off for name in names.split()]
        return bayes_fit.search(features, labels, semantics, score, zeroed, cautious=self.cautious)

    def __call__(self, task: Task, *, train: bool) -> Scores:
        if self.is_initializing():
            return Scores(jnp.zeros((len(task.query), len(task.mask))))
        fitted, (way, shot) = Fitted(*map(self.variables["fitted"].get, Fitted._fields)), task.mask.shape
        self.check_width(task, len(fitted.centre))
        support, query = (inner(unit(x) - fitted.centre[None], fitted.axes) for x in (task.flat_support, task.query))
        kinship = _kinship(fitted, task.semantics if self.semantics else None, way)
        prior = inner(kinship, fitted.regression)

        given = support_targets(task)
        familiarity, shift = jnp.ones(()), jnp.zeros_like(prior[:1])
        if self.cautious and shot:
            familiarity, shift = _familiarity(fitted, Evidence.of(given, support), prior)
            spread = familiarity * fitted.spread + (1 - familiarity) * fitted.spread.mean()
            fitted = fitted._replace(spread=spread, tempering=familiarity * fitted.tempering)
            support, query, prior = support - shift, query - shift, familiarity * prior
        shares = _responsibilities(fitted, support, given, prior, self.rounds) if shot else given
        if self.cautious:  # Nothing speaks for a class's only image, so it would always be doubted.
            shares = jnp.where((given * given.sum(0, keepdims=True)).sum(1, keepdims=True) > 1, shares, given)
        evidence = Evidence.of(shares, support)

        def likeness(prior: Array) -> Float[Array, "way base"]:
            return fitted.look_sharpness * cosines(evidence.posterior(prior, fitted.spread)[0], fitted.means)

        neighbours = inner(nn.softmax(likeness(prior) + fitted.name_sharpness * kinship), fitted.means.T)
        prior += familiarity * fitted.neighbour_share * (neighbours - prior)
        lenders = nn.softmax(familiarity * likeness(prior))
        logits = self.logits(Belief(fitted, prior, evidence, lenders), query)
        kept = (shares * given).sum(1).reshape(task.mask.shape)
        return Scores(logits, attention=kept / jnp.maximum(kept.sum(1, keepdims=True), 1e-12))

    def logits(self, belief: Belief, query: Float[Array, "queries dim"]) -> Float[Array, "queries way"]:
        return belief.log_densities(query, Evidence(*(part[None] for part in belief.evidence)))


def _kinship(fitted: Fitted, semantics: Array | None, way: int) -> Float[Array, "way base"]:
    """The cosine between each class's name and each training class's."""
    if semantics is None:
        return jnp.zeros((way, len(fitted.means)))
    if semantics.shape[1] != len(fitted.semantic_centre):
        raise InputError(
            f"the head was fitted on class vectors of width {len(fitted.semantic_centre)}, not {semantics.shape[1]}: "
            "give the same kind of semantics"
        )
    return inner(unit(semantics - fitted.semantic_centre[None]), fitted.names)


def _familiarity(fitted: Fitted, evidence: Evidence, prior: Float[Array, "way dim"]) -> tuple[Array, Array]:
    """1 if the classes lie where they are predicted, and near 0 if all miss alike. And the shift that undoes that."""
    present, images = evidence.images > 0, jnp.maximum(evidence.images, 1)
    miss = ((evidence.total / images - prior) * present).sum(0, keepdims=True) / present.sum().clip(min=1)
    expected = ((fitted.spread[None] + 1 / images) * present).sum() / present.sum().clip(min=1) ** 2
    familiarity = jnp.minimum(1, _MISS_ALLOWED * expected / ((miss**2).sum() + 1e-12)) ** 2
    centre = (evidence.total / images).sum(0, keepdims=True) / present.sum().clip(min=1)
    return familiarity, (1 - familiarity) * centre


def _log_normal(points: Array, mean: Array | float, variance: Array) -> Array:
    return -0.5 * ((points - mean) ** 2 / variance + jnp.log(variance)).sum(-1)


def _responsibilities(
    fitted: Fitted, support: Float[Array, "n dim"], given: Float[Array, "n way"], prior: Array, rounds: int
) -> Float[Array, "n way"]:
    """How far each image belongs to each class. What a row lacks of 1 is its chance of being an outlier."""
    shares, rate, present = given, jnp.asarray(_NOISE_RATE), given.sum(1, keepdims=True)
    as_outlier = _log_normal(support, 0, 1 + fitted.means.var(0, keepdims=True))[:, None]
    for _ in range(rounds):
        evidence = Evidence.of(shares, support)

        def without_itself(row: tuple[Array, Array], evidence: Evidence = evidence) -> Float[Array, " way"]:
            image, share = row
            return _log_normal(image[None], *evidence.without(image, share).posterior(prior, fitted.spread))

        likelihoods = jnp.hstack([jax.lax.map(without_itself, (support, shares), batch_size=256), as_outlier])
        by_label = jnp.where(given > 0, 1 - rate, rate / (given.shape[1] - 1))
        chances = jnp.hstack([by_label, jnp.full_like(present, rate * _OUTLIERS_PER_WRONG_LABEL)])
        shares = nn.softmax(fitted.tempering * likelihoods + jnp.log(chances))[:, :-1] * present
        wrong = (given * (1 - shares)).sum()
        rate = (wrong + _NOISE_RATE_WEIGHT * _NOISE_RATE) / (given.sum() + _NOISE_RATE_WEIGHT)
    return shares
