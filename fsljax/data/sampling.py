"""Drawing without replacement, in time that does not depend on the size of the pool."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray


def distinct(key: PRNGKeyArray, count: int, pool: Int[Array, "*pools"] | int) -> Int[Array, "count *pools"]:
    """`count` different numbers below each pool size, in random order. Asking for more keeps the first."""
    pool = jnp.asarray(pool)
    position = jnp.arange(count).reshape(-1, *[1] * pool.ndim)
    bits = jax.random.bits(key, (count, *pool.shape))
    ranks = (bits % (pool[None] - position).astype(jnp.uint32)).astype(jnp.int32)

    # Each draw is a rank among the numbers still free. Undo the removals, last first (a Lehmer code).
    def step_over(back: Array, ranks: Array) -> Array:
        earlier = count - 2 - back
        return ranks + ((position > earlier) & (ranks >= ranks[earlier][None]))

    return jax.lax.fori_loop(0, count - 1, step_over, ranks) if count > 1 else ranks
