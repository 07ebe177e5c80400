"""The convolution of a CPU, as matrix products over a few images at a time.

XLA's own runs its weight gradient at a fraction of the matmul rate. This one uses Winograd's
minimal filtering (Lavin and Gray, CVPR 2016), which also needs 3 to 5 times fewer multiplications.
Inputs with few channels do not repay the transforms, and go through plain patches.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Maps = Float[Array, "n height width channels"]
Outputs = Float[Array, "n height width outputs"]
Kernel = Float[Array, "size size inputs outputs"]

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # These keep float32 errors near 1e-5.
_THIN_CHANNELS = 16
_TILES_PER_CHUNK = 520  # Tall enough for a fast product, small enough for the cache.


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


def convolve_by_windows(
    maps: Maps, kernel: Kernel
) -> tuple[list[Maps], Float[Array, " outputs"], Float[Array, " outputs"]]:
    """The convolution of thin maps of even size at the four corners of 2×2 windows, and its two moments.

    The output is the costly part here. Its moments follow from those of the much smaller patches.
    """
    patches = _patches(maps, size=4, stride=2)
    shifted = [jnp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i, j in np.ndindex(2, 2)]
    rows, weights = patches.reshape(-1, patches.shape[-1]), jnp.concatenate(shifted, -1).reshape(patches.shape[-1], -1)
    mean, square = rows.mean(0) @ weights, (rows.T @ rows / len(rows) @ weights * weights).sum(0)
    corners = jnp.split((rows @ weights).reshape(*patches.shape[:3], -1), 4, -1)
    return corners, mean.reshape(4, -1).mean(0), square.reshape(4, -1).mean(0)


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


@functools.cache
def _transforms(tile: int) -> tuple[np.ndarray, ...]:
    """Toom-Cook matrices for inputs, kernels and outputs, each acting on a flattened square."""
    points = np.array(_POINTS[: tile + 1], float)

    def evaluation(terms: int) -> np.ndarray:  # A polynomial's values at the points and at infinity.
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices)


def _tile_counts(maps: Maps, tile: int) -> tuple[int, int]:
    return -(-maps.shape[1] // tile), -(-maps.shape[2] // tile)


def _plan(maps: Maps, outputs: int) -> tuple[int, int]:
    """The tile size with the fewest multiplications, and the images a chunk."""
    inputs = maps.shape[-1]

    def multiplications(tile: int) -> int:
        rows, columns = _tile_counts(maps, tile)
        area = (tile + 2) ** 2
        return rows * columns * area * (inputs * outputs + area * inputs + tile**2 * outputs)

    tile = min((2, 4, 5, 6), key=multiplications)
    rows, columns = _tile_counts(maps, tile)
    return tile, _TILES_PER_CHUNK // (rows * columns)


def _transformed_tiles(maps: Maps, matrix: np.ndarray, tile: int, border: int) -> Float[Array, "area tiles c"]:
    """Cuts squares of `tile` plus a `border` on each side, and multiplies each by `matrix`."""
    count, height, width, channels = maps.shape
    rows, columns = _tile_counts(maps, tile)
    below, right = rows * tile - height + border, columns * tile - width + border
    # Without the barriers XLA fuses padding and slicing into one loop of index arithmetic.
    padded = lax.optimization_barrier(jnp.pad(maps, ((0, 0), (border, below), (border, right), (0, 0))))
    reach = (rows - 1) * tile + 1, (columns - 1) * tile + 1
    pixels = [
        lax.slice(padded, (0, i, j, 0), (count, i + reach[0], j + reach[1], channels), (1, tile, tile, 1))
        for i, j in np.ndindex(tile + 2 * border, tile + 2 * border)
    ]
    stacked = lax.optimization_barrier(jnp.stack(pixels))
    return (matrix @ stacked.reshape(len(pixels), -1)).reshape(len(matrix), -1, channels)


def _transformed_kernel(kernel: Kernel, tile: int) -> Float[Array, "area inputs outputs"]:
    return (_transforms(tile)[1] @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])


def _as_maps(products: Float[Array, "area tiles outputs"], tile: int, like: Maps) -> Array:
    """Transforms the products back, and lays the tiles out as maps of the size of `like`."""
    (rows, columns), outputs = _tile_counts(like, tile), products.shape[-1]
    flat = _transforms(tile)[2] @ products.reshape(len(products), -1)
    image = lax.optimization_barrier(flat.reshape(tile, tile, -1, rows, columns, outputs).transpose(2, 3, 0, 4, 1, 5))
    return image.reshape(-1, rows * tile, columns * tile, outputs)[:, : like.shape[1], : like.shape[2]]


@jax.custom_vjp
@jax.jit
def _winograd(maps: Maps, kernel: Kernel) -> Outputs:
    tile, chunk_size = _plan(maps, kernel.shape[-1])
    to_inputs, weights = _transforms(tile)[0], _transformed_kernel(kernel, tile)

    def convolve_chunk(chunk: Maps) -> Outputs:
        return _as_maps(_transformed_tiles(chunk, to_inputs, tile, border=1) @ weights, tile, chunk)

    return _joined(lax.map(convolve_chunk, _in_chunks(maps, chunk_size)), len(maps))


@jax.jit
def _gradients(saved: tuple[Maps, Kernel], cotangent: Outputs) -> tuple[Maps, Kernel]:
    """Both are convolutions of the cotangent, so its tiles are cut and transformed once."""
    maps, kernel = saved
    tile, chunk_size = _plan(maps, kernel.shape[-1])
    to_inputs, to_kernels, to_outputs = _transforms(tile)
    weights = _transformed_kernel(kernel[::-1, ::-1].swapaxes(2, 3), tile)

    def add_chunk(total: Array, chunk: tuple[Maps, Outputs]) -> tuple[Array, Maps]:
        of_maps = _transformed_tiles(chunk[0], to_outputs.T, tile, border=0)
        of_cotangent = _transformed_tiles(chunk[1], to_inputs, tile, border=1)
        total += jnp.einsum("ati,ato->aio", of_maps, of_cotangent)
        return total, _as_maps(of_cotangent @ weights, tile, chunk[0])

    chunks = _in_chunks(maps, chunk_size), _in_chunks(cotangent, chunk_size)
    total, for_maps = lax.scan(add_chunk, jnp.zeros((len(to_inputs), *kernel.shape[2:]), maps.dtype), chunks)
    flipped = (to_kernels.T @ total.reshape(len(total), -1)).reshape(kernel.shape)
    return _joined(for_maps, len(maps)), flipped[::-1, ::-1]


_winograd.defvjp(lambda maps, kernel: (_winograd(maps, kernel), (maps, kernel)), _gradients)
