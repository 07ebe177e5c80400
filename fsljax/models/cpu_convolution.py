"""The convolution of a CPU, as matrix products over a few images at a time.

XLA's own runs its weight gradient at a fraction of the matmul rate. This one uses Winograd's
minimal filtering (Lavin and Gray, CVPR 2016), which also needs 3 to 5 times fewer multiplications.
Inputs with few channels do not repay the transforms, and go through plain patches.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Float

from fsljax.models.pooling import Pooled, max_pool

Maps = Float[Array, "n height width channels"]
Outputs = Float[Array, "n height width outputs"]
Kernel = Float[Array, "size size inputs outputs"]

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # These keep float32 errors near 1e-5.
_THIN_CHANNELS = 16
_TILES_PER_CHANNEL = 3  # In a chunk: tall enough to repay reading the weights, small enough for the cache.
_TILES_PER_CHUNK = (200, 520)  # At least, and at most.
_WINDOWS_PER_CHUNK = 2000


def is_thin(maps: Maps) -> bool:
    return maps.shape[-1] < _THIN_CHANNELS


def convolve(maps: Maps, kernel: Kernel) -> Outputs:
    """A 1×1 or 3×3 convolution that keeps the size."""
    size, _, _, outputs = kernel.shape
    if size == 3 and not is_thin(maps):
        return _winograd(maps, kernel)
    patches, weights = maps if size == 1 else _patches(maps, size, stride=1), kernel.reshape(-1, outputs)
    # As a plain matrix, or the gradient would first transpose the whole output.
    return (patches.reshape(-1, len(weights)) @ weights).reshape(*maps.shape[:3], outputs)


def convolve_and_pool(maps: Maps, kernel: Kernel) -> tuple[Pooled, Float[Array, " outputs"], Float[Array, " outputs"]]:
    """The 2×2 maximum of a convolution of thin maps of even size, and that convolution's two moments.

    The output is the costly part here, so it never leaves the cache. Its moments follow from those of the patches.
    """
    count, height, width, _ = maps.shape
    outputs, windows = kernel.shape[-1], height * width // 4
    shifted = [jnp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i, j in np.ndindex(2, 2)]
    weights = jnp.concatenate(shifted, -1).reshape(-1, 4 * outputs)  # From a 4×4 patch to its window's four corners.

    def pool_chunk(chunk: Maps) -> tuple[Array, Array, Array]:
        patches = _patches(chunk, size=4, stride=2).reshape(-1, len(weights))
        return max_pool((patches @ weights).reshape(-1, 2, 2, outputs)), patches.sum(0), patches.T @ patches

    pooled, sums, products = lax.map(pool_chunk, _in_chunks(maps, _WINDOWS_PER_CHUNK // windows))
    moments = sums.sum(0) @ weights, (products.sum(0) @ weights * weights).sum(0)
    mean, square = (moment.reshape(4, outputs).mean(0) / (count * windows) for moment in moments)
    return pooled.reshape(-1, height // 2, width // 2, outputs)[:count], mean, square


def _in_chunks(maps: Maps, most: int) -> Float[Array, "chunks size height width channels"]:
    """Groups images by up to `most`, choosing the size that needs the least padding."""
    most = min(max(most, 1), len(maps))
    size = min(range(most, most // 2, -1), key=lambda size: -len(maps) % size)
    padded = jnp.pad(maps, ((0, -len(maps) % size), (0, 0), (0, 0), (0, 0)))
    return padded.reshape(-1, size, *maps.shape[1:])


def _joined(chunks: Array, count: int) -> Array:
    return chunks.reshape(-1, *chunks.shape[2:])[:count]


def _patches(maps: Maps, size: int, stride: int) -> Float[Array, "n rows columns patch"]:
    count, height, width, _ = maps.shape
    rows, columns = height // stride, width // stride
    padded = lax.optimization_barrier(jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0))))
    cells = padded.reshape(count, (height + 2) // stride, stride, (width + 2) // stride, -1)
    places = np.ndindex(size, size // stride)
    return jnp.concatenate([cells[:, i // stride :][:, :rows, i % stride, j : j + columns] for i, j in places], -1)


class _Transforms(NamedTuple):
    """Toom-Cook matrices, each acting along one side of a square."""

    inputs: Float[np.ndarray, "points points"]
    kernel: Float[np.ndarray, "points 3"]
    outputs: Float[np.ndarray, "tile points"]


@functools.cache
def _transforms(tile: int) -> _Transforms:
    points = np.array(_POINTS[: tile + 1], float)

    def evaluation(terms: int) -> np.ndarray:  # A polynomial's values at the points and at infinity.
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return _Transforms(*(matrix.astype(np.float32) for matrix in matrices))


def _tile_counts(maps: Maps, tile: int) -> tuple[int, int]:
    return -(-maps.shape[1] // tile), -(-maps.shape[2] // tile)


def _plan(maps: Maps) -> tuple[int, int]:
    """The tile size with the fewest multiplications, and the images a chunk."""
    tile = min((2, 4, 5, 6), key=lambda tile: math.prod(_tile_counts(maps, tile)) * (tile + 2) ** 2)
    tiles = int(np.clip(_TILES_PER_CHANNEL * maps.shape[-1], *_TILES_PER_CHUNK))
    return tile, tiles // math.prod(_tile_counts(maps, tile))


def _transform_along(values: Array, matrix: np.ndarray, *, axis: int, stride: int, to: int) -> Array:
    """Multiplies the runs that start every `stride` along `axis` by `matrix`. Their results make a new axis, `to`."""
    reach = values.shape[axis] - matrix.shape[1] + 1

    @jax.jit
    def transform(values: Array) -> Array:
        terms = (
            lax.expand_dims(column, [other for other in range(values.ndim + 1) if other != to])
            * jnp.expand_dims(lax.slice_in_dim(values, start, start + reach, stride, axis), to)
            for start, column in enumerate(matrix.T)
        )
        return functools.reduce(jnp.add, terms)

    # Inlined, XLA would fuse the passes along both sides, and repeat the first for every term of the second.
    return set_xla_metadata(transform(values), inlineable="false")


def _transformed_tiles(maps: Maps, matrix: np.ndarray, tile: int) -> Float[Array, "area tiles channels"]:
    """Cuts the maps into tiles, with as much border as `matrix` takes, and transforms each."""
    _, height, width, channels = maps.shape
    (rows, columns), border = _tile_counts(maps, tile), (matrix.shape[1] - tile) // 2
    below, right = rows * tile - height + border, columns * tile - width + border
    padded = jnp.pad(maps, ((0, 0), (border, below), (border, right), (0, 0)))
    along_rows = _transform_along(padded, matrix, axis=2, stride=tile, to=0)
    return _transform_along(along_rows, matrix, axis=2, stride=tile, to=0).reshape(len(matrix) ** 2, -1, channels)


def _transformed_kernel(kernel: Kernel, matrix: np.ndarray) -> Float[Array, "area inputs outputs"]:
    return jnp.matmul(np.kron(matrix, matrix), kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])


def _as_maps(products: Float[Array, "area tiles outputs"], tile: int, like: Maps) -> Array:
    """Transforms the products back, and lays the tiles out as maps of the size of `like`."""
    (rows, columns), matrix = _tile_counts(like, tile), _transforms(tile).outputs
    squares = products.reshape(tile + 2, tile + 2, len(like) * rows, columns, -1)
    along_columns = _transform_along(squares, matrix, axis=0, stride=1, to=3)[0]
    image = _transform_along(along_columns, matrix, axis=0, stride=1, to=4)
    return image.reshape(len(like), rows * tile, columns * tile, -1)[:, : like.shape[1], : like.shape[2]]


@jax.custom_vjp
@jax.jit
def _winograd(maps: Maps, kernel: Kernel) -> Outputs:
    tile, chunk_size = _plan(maps)
    matrices = _transforms(tile)
    weights = _transformed_kernel(kernel, matrices.kernel)

    def convolve_chunk(chunk: Maps) -> Outputs:
        return _as_maps(_transformed_tiles(chunk, matrices.inputs, tile) @ weights, tile, chunk)

    return _joined(lax.map(convolve_chunk, _in_chunks(maps, chunk_size)), len(maps))


@jax.jit
def _gradients(saved: tuple[Maps, Kernel], cotangent: Outputs) -> tuple[Maps, Kernel]:
    """Both are convolutions of the cotangent, so its tiles are cut and transformed once."""
    maps, kernel = saved
    tile, chunk_size = _plan(maps)
    matrices = _transforms(tile)
    flipping = matrices.kernel[:, ::-1]
    weights = _transformed_kernel(kernel.swapaxes(2, 3), flipping)

    def add_chunk(total: Array, chunk: tuple[Maps, Outputs]) -> tuple[Array, Maps]:
        of_maps = _transformed_tiles(chunk[0], matrices.outputs.T, tile)
        of_cotangent = _transformed_tiles(chunk[1], matrices.inputs, tile)
        total += jnp.einsum("ati,ato->aio", of_maps, of_cotangent)
        return total, _as_maps(of_cotangent @ weights, tile, chunk[0])

    chunks = _in_chunks(maps, chunk_size), _in_chunks(cotangent, chunk_size)
    total, for_maps = lax.scan(add_chunk, jnp.zeros((len(weights), *kernel.shape[2:]), maps.dtype), chunks)
    for_kernel = jnp.matmul(np.kron(flipping, flipping).T, total.reshape(len(total), -1))
    return _joined(for_maps, len(maps)), for_kernel.reshape(kernel.shape)


_winograd.defvjp(lambda maps, kernel: (_winograd(maps, kernel), (maps, kernel)), _gradients)
