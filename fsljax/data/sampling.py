"""The random numbers of episodes, which must never change: a version or an option of JAX would change its own.

Each episode has a key, and its numbers come from the Threefry cipher (Salmon et al., 2011), as in JAX by default.
"""

import numpy as np
from jaxtyping import Int, UInt32

Keys = UInt32[np.ndarray, "n 2"]

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def keys_of(seed: int, stream: int, numbers: range) -> Keys:
    (of_stream,) = np.stack(_encrypt(np.array([[0, seed]], np.uint32), np.array([stream])), axis=2)
    return np.stack(_encrypt(of_stream, np.array(numbers)), axis=2)[:, 0]


def children(keys: Keys, count: int) -> UInt32[np.ndarray, "count n 2"]:
    return np.stack(_encrypt(keys, np.arange(count)), axis=2)


def random_bits(keys: Keys, count: int) -> UInt32[np.ndarray, "count n"]:
    return np.bitwise_xor(*_encrypt(keys, np.arange(count)))


def distinct(keys: Keys, count: int, pools: Int[np.ndarray, "#n pools"]) -> Int[np.ndarray, "n pools count"]:
    """`count` different numbers below each pool size, in random order. Asking for more keeps the first."""
    bits = random_bits(keys, count * pools.shape[1]).reshape(count, -1, len(keys))
    ranks = (bits % (pools.T.astype(np.uint32) - np.arange(count, dtype=np.uint32)[:, None, None])).view(np.int32)
    # Each draw is a rank among the numbers still free. Undo the removals, last first (a Lehmer code).
    for earlier in reversed(range(count - 1)):
        ranks[earlier + 1 :] += ranks[earlier + 1 :] >= ranks[earlier]
    return ranks.T


def permutations(keys: Keys, count: int, length: int) -> Int[np.ndarray, "n count length"]:
    return distinct(keys, length, np.full((1, count), length))


def _encrypt(keys: Keys, counters: Int[np.ndarray, " count"]) -> tuple[np.ndarray, np.ndarray]:
    """Threefry-2x32 with 20 rounds, on blocks whose first word is 0. Both words have the shape [count, n]."""
    words = [keys[:, 0].copy(), keys[:, 1].copy(), keys[:, 0] ^ keys[:, 1] ^ _PARITY]
    left, right = np.tile(words[0], (len(counters), 1)), counters.astype(np.uint32)[:, None] + words[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            left += right
            wrapped = right >> 32 - rotation
            right <<= rotation
            right |= wrapped
            right ^= left
        left += words[group % 3]
        right += words[(group + 1) % 3] + group
    return left, right
