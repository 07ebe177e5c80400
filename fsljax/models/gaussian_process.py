"""A Gaussian process on the labels, times a prior from the class names. docs/gp.md derives it.

The head runs this in JAX, on batches of small episodes. A classifier runs it in NumPy, on one support of any size,
with nothing to compile. So each function takes `xp` from its arrays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fsljax.base.errors import InputError

Array = Any  # NumPy's or JAX's.
Items = Float[Array, "n dim"]
ByClass = Float[Array, "n way"]

_RIDGE = 0.4  # The labels' variance that no feature explains. The features have variance 1.
# With this many images, a class gives a new member half the response that it would with endless ones.
_HALF_KNOWN = 3.0
_FULL_RESPONSE, _RESPONSE_WEIGHT = 0.8, 100.0  # A guess, and how many images it is worth.
_ROUNDS = 3
_MOST_JUDGED = 100_000  # Images times classes, in weighing the settings.
_NAME_SCALE = 100.0  # Of cosines, as CLIP and SigLIP are trained.

# The settings that the support weighs, each with its log prior.
_SCALES = 12 * 2 ** np.arange(-2.5, 3.1, 0.25, dtype=np.float32)
_SCALE_PRIOR = -2 * np.log(_SCALES / 12) ** 2
_USUAL_TRUST = 0.6
_TRUSTS = np.array([0, *_USUAL_TRUST * 2 ** np.arange(-2, 1.6, 0.5)], np.float32)
_TRUST_PRIOR = np.array([1.25, *-(np.log(_TRUSTS[1:] / _USUAL_TRUST) ** 2)], np.float32)  # Half of it lies on 0.
_NOISE_RATES = np.array([0.005, 0.05, 0.15, 0.3, 0.45], np.float32)
_NOISE_PRIOR = -8 * _NOISE_RATES


class Process(NamedTuple):
    """A fitted process. Its inputs are features from `normalised`, and prior scores for each class."""

    centre: Any  # [dim]
    stretch: Any  # [dim]
    coefficients: Any  # [dim + 1, way]
    offsets: Any  # [way]
    trust: Any  # [way]: the weight of the prior scores
    basis: Any  # [dim + 1, rank]: the span of the support
    covariance: Any  # [rank, rank]: of the coefficients, on that basis

    def logits(self, features: Items, prior: ByClass) -> ByClass:
        return (
            _inputs(features, self.centre, self.stretch) @ self.coefficients
            + self.offsets[None]
            + self.trust[None] * prior
        )

    def novelty(self, features: Items) -> Float[Array, " n"]:
        """The predictive variance: how much of an image the support leaves unexplained."""
        inputs = _inputs(features, self.centre, self.stretch)
        spanned = inputs @ self.basis
        return (inputs**2).sum(1) - (spanned**2).sum(1) + _RIDGE * (spanned @ self.covariance * spanned).sum(1)


class Fit(NamedTuple):
    process: Process
    held_out: Any  # [n, way]: each support image's logits without itself
    novelty: Any  # [n]: likewise
    shares: Any  # [n, way]: how far each image belongs to each class, after doubting its label
    prior_helps: Any  # The probability that the prior scores say anything.
    log_evidence: Any


def _unit(vectors: Items) -> Items:
    return vectors / ((vectors**2).sum(1, keepdims=True) + 1e-24) ** 0.5


def _view_slices(views: Sequence[int]) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(views, np.cumsum(views), strict=True)]


def normalised(features: Items, views: Sequence[int]) -> Items:
    """Each model's part at length 1. `views` are the parts' widths."""
    return features.__array_namespace__().concatenate(
        [_unit(features[:, view]) for view in _view_slices(views)], axis=1
    )


def name_axes(names: Float[Array, "way text"], views: Sequence[int], *, beside_images: bool) -> Float[Array, "dim way"]:
    """Takes normalised features to prior scores, through the last view.

    What several names share is damped, so that their differences count. That needs images to centre the scores on.
    """
    xp, (way, width) = names.__array_namespace__(), names.shape
    if width != views[-1]:
        raise InputError(
            f"the gp head takes class vectors in the space of the features, of width {views[-1]} and not {width}: "
            "give those of the backbone's own text tower, or none (in an experiment, set gp.names=False)"
        )
    names = _unit(names)
    if beside_images:
        names = names - names.mean(0, keepdims=True)
        spread = (names**2).sum() + 1e-12
        damped = xp.linalg.solve(way / spread * names @ names.T + xp.eye(way, dtype=names.dtype), names)
        names = damped * (spread / ((damped**2).sum() + 1e-12)) ** 0.5
    return _NAME_SCALE * xp.pad(names.T, ((sum(views) - width, 0), (0, 0)))


def _inputs(features: Items, centre: Array, stretch: Array) -> Float[Array, "n dim+1"]:
    xp = features.__array_namespace__()
    return xp.concatenate([(features - centre[None]) * stretch[None], xp.ones_like(features[:, :1])], axis=1)


def _log_sum_exp(values: Array) -> Array:
    xp, most = values.__array_namespace__(), values.max(-1, keepdims=True)
    return most + xp.log(xp.exp(values - most).sum(-1, keepdims=True))


def _softmax(logits: Array) -> Array:
    return logits.__array_namespace__().exp(logits - _log_sum_exp(logits))


def fit(features: Items, given: ByClass, prior: ByClass, views: Sequence[int]) -> Fit:
    """`given` has the labels one-hot, and a row of zeros for padding."""
    xp, shares = features.__array_namespace__(), given
    evenly = (given / given.sum(0, keepdims=True).clip(min=1)).sum(1)  # Each class counts alike, whatever its size.
    evenly = evenly / evenly.sum().clip(min=1e-12)
    centre, prior_centre = evenly @ features, evenly @ prior
    prior, variances = prior - prior_centre[None], evenly @ (features - centre[None]) ** 2

    def stretch_by(weights: Any) -> Array:
        scales = [
            (weight / (variances[view].sum() + 1e-6)) ** 0.5
            for weight, view in zip(weights, _view_slices(views), strict=True)
        ]
        return xp.concatenate([xp.full(width, scale) for width, scale in zip(views, scales, strict=True)])

    weights: Any = xp.full(len(views), 1 / len(views), dtype=features.dtype)
    if len(views) > 1:  # Either model may be far the better for a task.
        options = np.array([np.ones(len(views)), *(1 + 3 * np.eye(len(views)))], np.float32)
        options /= options.sum(1, keepdims=True)
        evidence = [
            _round(features, centre, stretch_by(option), given, given, prior).log_evidence for option in options
        ]
        weights = _softmax(xp.stack(evidence)) @ options
    for _ in range(_ROUNDS):
        result = _round(features, centre, stretch_by(weights), given, shares, prior)
        shares = result.shares
    offsets = result.process.offsets - result.process.trust * prior_centre
    return result._replace(process=result.process._replace(offsets=offsets))


def _round(features: Items, centre: Array, stretch: Array, given: ByClass, shares: ByClass, prior: ByClass) -> Fit:
    """Regresses on `shares` in place of the labels, and estimates them anew."""
    xp, way = features.__array_namespace__(), given.shape[1]
    counts, has_images = shares.sum(0), given.sum(0) > 0
    sizes = counts.clip(min=0.3)
    usual_size = xp.exp((xp.log(sizes) * has_images).sum() / has_images.sum(dtype=sizes.dtype).clip(min=1))
    weights = shares @ (usual_size / sizes)

    basis, coordinates = xp.linalg.qr((_inputs(features, centre, stretch) * given.sum(1, keepdims=True)).T)
    weighted, points = coordinates * weights[None], coordinates.T
    covariance = xp.linalg.inv(weighted @ points + _RIDGE * xp.eye(len(coordinates), dtype=points.dtype))
    coefficients = covariance @ (weighted @ shares)
    variances = (points @ covariance * points).sum(1)
    leverage = (weights * variances)[:, None]
    responses = (points @ coefficients - leverage * shares) / (1 - leverage)
    full = _full_responses(responses, shares)
    held_out = responses - full[None] / 2 * _known(counts[None] - shares)

    has_peers = (given @ given.sum(0) > 1)[:, None]  # A class's only image says nothing of the scale or the noise.
    scale, trust, rate, prior_helps, log_evidence = _weigh(held_out * has_peers, prior, given, has_peers)
    trust = xp.where(has_images, trust, xp.maximum(trust, _USUAL_TRUST))  # For the others the name is all there is.
    logits = scale * held_out + trust[None] * prior
    believed = _softmax(logits + xp.log(xp.where(given > 0, 1 - rate, rate / (way - 1) * has_images[None] + 1e-30)))
    process = Process(
        centre, stretch, scale * basis @ coefficients, -scale * full / 2 * _known(counts), trust, basis, covariance
    )
    novelty = _RIDGE * variances / (1 - leverage[:, 0])
    return Fit(process, logits, novelty, xp.where(has_peers, believed, given), prior_helps, log_evidence)


def _known(counts: Array) -> Array:
    """The share of its full response that a class of this size gives a new member."""
    return counts / (counts + _HALF_KNOWN)


def _full_responses(responses: ByClass, shares: ByClass) -> Float[Array, " way"]:
    """A class's logit counts from half of its usual response, or large classes would win. Many images measure that."""
    expected = (shares * _known(shares.sum(0, keepdims=True) - shares)).sum(0)
    return ((shares * responses).sum(0) + _RESPONSE_WEIGHT * _FULL_RESPONSE) / (expected + _RESPONSE_WEIGHT)


def _weigh(held_out: ByClass, prior: ByClass, given: ByClass, has_peers: Array) -> tuple[Array, ...]:
    """Posterior means of the scale, the trust and the rate of wrong labels; P(trust > 0); and the log evidence."""
    xp, way = given.__array_namespace__(), given.shape[1]
    step = -(-len(given) // max(64, _MOST_JUDGED // way))
    held_out, prior, given, has_peers = held_out[::step], prior[::step], given[::step], has_peers[::step]
    logits = _SCALES[:, None, None, None] * held_out[None, None] + _TRUSTS[None, :, None, None] * prior[None, None]
    right = (_softmax(logits) * given[None, None]).sum(-1, keepdims=True)
    rates = xp.where(has_peers, _NOISE_RATES[None], _NOISE_RATES[0])[None, None]
    by_image = xp.log((1 - rates) * right + rates * (1 - right) / (way - 1)) * given.sum(1)[None, None, :, None]
    joint = by_image.sum(2) + (_SCALE_PRIOR[:, None, None] + _TRUST_PRIOR[None, :, None] + _NOISE_PRIOR[None, None])
    posterior = _softmax(joint.ravel()).reshape(joint.shape)
    scales, trusts, noise = posterior.sum((1, 2)), posterior.sum((0, 2)), posterior.sum((0, 1))
    return scales @ _SCALES, trusts @ _TRUSTS, noise @ _NOISE_RATES, 1 - trusts[0], _log_sum_exp(joint.ravel())[0]
