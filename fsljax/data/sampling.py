"""The random numbers of episodes, which must be the same under every version and option of JAX.

`jax.random` promises neither, so they come straight from the Threefry cipher (Salmon et al., 2011).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

Key = UInt32[Array, " 2"]

_ROTATIONS = np.array([[13, 15, 26, 6], [17, 29, 16, 24]], np.uint32)
_PARITY = np.uint32(0x1BD11BDA)


def key_of(seed: Array | int) -> Key:
    return jnp.array([0, seed], jnp.uint32)


def child(key: Key, number: Array | int) -> Key:
    return jnp.stack(_encrypt(key, jnp.asarray(number, jnp.uint32)))


def children(key: Key, count: int) -> UInt32[Array, "count 2"]:
    return jnp.stack(_encrypt(key, jnp.arange(count, dtype=jnp.uint32)), axis=1)


def random_bits(key: Key, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    return jnp.bitwise_xor(*_encrypt(key, jnp.arange(math.prod(shape), dtype=jnp.uint32))).reshape(shape)


def distinct(key: Key, count: int, pool: Int[Array, "*pools"] | int) -> Int[Array, "count *pools"]:
    """`count` different numbers below each pool size, in random order. Asking for more keeps the first."""
    pool = jnp.asarray(pool)
    position = jnp.arange(count).reshape(-1, *[1] * pool.ndim)
    bits = random_bits(key, (count, *pool.shape))
    ranks = (bits % (pool[None] - position).astype(jnp.uint32)).astype(jnp.int32)

    # Each draw is a rank among the numbers still free. Undo the removals, last first (a Lehmer code).
    def step_over(back: Array, ranks: Array) -> Array:
        earlier = count - 2 - back
        return ranks + ((position > earlier) & (ranks >= ranks[earlier][None]))

    return jax.lax.fori_loop(0, count - 1, step_over, ranks) if count > 1 else ranks


def _encrypt(key: Key, counters: UInt32[Array, "*n"]) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, on blocks whose first word is 0."""
    words = jnp.stack([key[0], key[1], key[0] ^ key[1] ^ _PARITY])

    def four_rounds(done: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        left, right = block
        for rotation in jnp.asarray(_ROTATIONS)[done % 2]:
            left += right
            right = left ^ (right << rotation | right >> 32 - rotation)
        return left + words[(done + 1) % 3], right + words[(done + 2) % 3] + done + 1

    first = jnp.full_like(counters, key[0]), counters + key[1]
    return jax.lax.fori_loop(np.uint32(0), np.uint32(5), four_rounds, first)
