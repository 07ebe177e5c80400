"""Training augmentation, compiled into the step. It follows torchvision's transforms."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

Image = Float[Array, "size size 3"]  # On 0 to 255.

_AREA = (0.08, 1.0)
_RATIO = 4 / 3
_JITTER = 0.4
_LUMA = (0.299, 0.587, 0.114)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`augment` with its settings. Its `repr` identifies it in a cache."""

    size: int
    crop: str
    padding: int

    def __call__(self, key: PRNGKeyArray, images: Array, aspects: Array) -> Float[Array, "n size size 3"]:
        return augment(key, images, aspects, self.size, self.crop, self.padding)


def augment(
    key: PRNGKeyArray,
    images: UInt8[Array, "n side side 3"],
    aspects: Float[Array, " n"],
    size: int,
    crop: str,
    padding: int = 8,
) -> Float[Array, "n size size 3"]:
    """A random crop, colour jitter and a flip. `aspects` are width over height before the squeeze to a square."""

    def one(key: PRNGKeyArray, image: Array, aspect: Array) -> Image:
        crop_key, jitter_key, flip_key = jax.random.split(key, 3)
        side = len(image)
        if crop == "padded_crop":
            corner, extent = jax.random.randint(crop_key, (2,), -padding, padding + 1), jnp.full(2, side)
        else:
            corner, extent = (side * part for part in _random_box(crop_key, aspect))
        rows, columns = (_resampling(corner[axis], extent[axis], side, size) for axis in (0, 1))
        columns = jnp.where(jax.random.bernoulli(flip_key), columns[::-1], columns)
        planes = rows @ image.transpose(2, 0, 1).astype(jnp.float32) @ columns.T
        return _jitter(jitter_key, planes).transpose(1, 2, 0)

    return jax.vmap(one)(jax.random.split(key, len(images)), images, aspects)


def _random_box(key: PRNGKeyArray, aspect: Float[Array, ""]) -> tuple[Float[Array, " 2"], Float[Array, " 2"]]:
    """Corner and extent as shares of the height and the width: the first of ten tries that fits."""
    uniform = jax.random.uniform(key, (11, 2))
    area = _AREA[0] + (_AREA[1] - _AREA[0]) * uniform[1:, 0]
    stretch = jnp.exp(math.log(_RATIO) * (2 * uniform[1:, 1] - 1)) / aspect
    extents = jnp.sqrt(jnp.stack([area / stretch, area * stretch], 1))
    fits = (extents <= 1).all(1)
    largest = jnp.minimum(jnp.array([aspect * _RATIO, _RATIO / aspect]), 1)
    extent = jnp.where(fits.any(), extents[fits.argmax()], largest)
    return (1 - extent) * jnp.where(fits.any(), uniform[0], 0.5), extent


def _resampling(start: Array, extent: Array, side: int, size: int) -> Float[Array, "size side"]:
    """Antialiased bilinear weights for one axis. What lies outside the image is black."""
    step = extent / size
    centres = start + (jnp.arange(size) + 0.5) * step
    weights = jnp.maximum(0, 1 - abs(centres[:, None] - (jnp.arange(side)[None] + 0.5)) / jnp.maximum(step, 1))
    return weights / jnp.maximum(weights.sum(1, keepdims=True), 1e-6)


def _jitter(key: PRNGKeyArray, planes: Float[Array, "3 size size"]) -> Float[Array, "3 size size"]:
    """Brightness, contrast and saturation in random order: blends with black, mean grey and grey."""
    uniform = jax.random.uniform(key, (2, 3))
    for kind, factor in zip(jnp.argsort(uniform[0]), 1 + _JITTER * (2 * uniform[1] - 1), strict=True):
        grey = sum(weight * plane[None] for weight, plane in zip(_LUMA, planes, strict=True))
        target = (kind == 1) * jnp.mean(grey) + (kind == 2) * grey
        planes = jnp.clip(factor * planes + (1 - factor) * target, 0, 255)
    return planes
