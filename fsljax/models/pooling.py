"""The 2×2 maximum, with a gradient that is one pass over the maps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

Windows = Float[Array, "n rows 2 columns 2 channels"]
Pooled = Float[Array, "n rows columns channels"]


def max_pool(maps: Float[Array, "n height width channels"]) -> Pooled:
    """Odd sizes round down. As in PyTorch, the first of equal maxima gets the gradient."""
    count, height, width, channels = maps.shape
    even = maps[:, : height // 2 * 2, : width // 2 * 2]
    return _maximum(even.reshape(count, height // 2, 2, width // 2, 2, channels))


def _corners(windows: Windows) -> list[Pooled]:
    return [windows[:, :, row, :, column] for row, column in np.ndindex(2, 2)]


@jax.custom_jvp
def _maximum(windows: Windows) -> Pooled:
    return functools.reduce(jnp.maximum, _corners(windows))


@_maximum.defjvp
def _maximum_tangent(primals: tuple[Windows], tangents: tuple[Windows]) -> tuple[Pooled, Pooled]:
    maximum, corners, winner = _maximum(*primals), _corners(*primals), jnp.int8(3)
    for place in (2, 1, 0):
        winner = jnp.where(corners[place] == maximum, jnp.int8(place), winner)
    return maximum, _at_corner(*tangents, winner)


@functools.partial(jax.checkpoint, prevent_cse=False)  # The gradient keeps the winners, and not a mask of all corners.
def _at_corner(windows: Windows, corner: Int8[Array, "n rows columns channels"]) -> Pooled:
    places = jnp.arange(4, dtype=jnp.int8).reshape(1, 1, 2, 1, 2, 1)
    return jnp.where(corner[:, :, None, :, None] == places, windows, 0).sum((2, 4))
