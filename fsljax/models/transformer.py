"""Transformer encoders that run pretrained weights: DINOv2 for images, BERT and MPNet for text."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fsljax.models.backbones import Backbone
from fsljax.models.layers import Maps

Tokens = Float[Array, "n tokens width"]


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward network, with layer norm before each (ViT) or after (BERT)."""

    heads: int
    hidden: int
    epsilon: float
    norm_first: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, tokens: Tokens, bias: Array | float = 0.0, *, keep: int | None = None) -> Tokens:
        """Returns only the first `keep` tokens, which saves computing the others."""
        width, precision = tokens.shape[-1], "highest" if jnp.dtype(self.dtype) == jnp.float32 else None

        def linear(inputs: Array, features: int, name: str) -> Array:
            return nn.Dense(features, dtype=self.dtype, precision=precision, name=name)(inputs)

        def by_head(inputs: Tokens, name: str) -> Float[Array, "n heads tokens size"]:
            return linear(inputs, width, name).reshape(*inputs.shape[:2], self.heads, -1).swapaxes(1, 2)

        def attend(inputs: Tokens) -> Tokens:
            queries = by_head(inputs[:, :keep], "query") / math.sqrt(width // self.heads)
            scores = jnp.matmul(queries, by_head(inputs, "key").mT, precision=precision).astype(jnp.float32)
            mixed = jnp.matmul(
                nn.softmax(scores + bias).astype(self.dtype), by_head(inputs, "value"), precision=precision
            )
            return linear(mixed.swapaxes(1, 2).reshape(len(inputs), -1, width), width, "attended")

        def feed_forward(inputs: Tokens) -> Tokens:
            return linear(nn.gelu(linear(inputs, self.hidden, "hidden"), approximate=False), width, "output")

        for name, sublayer in (("norm1", attend), ("norm2", feed_forward)):
            norm = nn.LayerNorm(self.epsilon, name=name)
            tokens = tokens[:, :keep] + sublayer(norm(tokens)) if self.norm_first else norm(tokens + sublayer(tokens))
        return tokens


class VisionTransformer(nn.Module):
    width: int
    depth: int
    heads: int
    dtype: Any
    patch: int = 14
    grid: int = 37  # The side of the learned position table.

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Float[Array, "n 1 1 width"]:
        count, side, patch = len(maps), maps.shape[1] // self.patch, self.patch
        patches = maps[:, : side * patch, : side * patch].reshape(count, side, patch, side, patch, 3).swapaxes(2, 3)
        tokens = nn.Dense(self.width, precision="highest", name="patches")(patches.reshape(count, side**2, -1))
        table = self.param("positions", nn.initializers.normal(0.02), (self.grid, self.grid, self.width))
        resize = _bicubic(self.grid, side)
        positions = jnp.einsum("ia,abc,jb->ijc", resize, table, resize, precision="highest").reshape(side**2, -1)
        first = self.param("class_token", nn.initializers.normal(0.02), (self.width,))
        tokens = jnp.concatenate([jnp.broadcast_to(first, (count, 1, self.width)), tokens + positions], axis=1)
        for index in range(self.depth):
            layer = EncoderLayer(self.heads, 4 * self.width, 1e-6, True, self.dtype, name=f"layer_{index}")
            tokens = layer(tokens, keep=1 if index == self.depth - 1 else None)
        return nn.LayerNorm(1e-6, name="norm")(tokens)[:, None]


def _bicubic(source: int, target: int) -> np.ndarray:
    """PyTorch's bicubic resampling as a matrix: Keys' kernel with a = −0.75, edges repeated, no antialiasing."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = abs(centres[:, None] - taps)
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1)]).astype(np.float32)


class DinoV2(Backbone):
    """DINOv2-small (Oquab et al., TMLR 2024). Its class token is returned as a 1×1 map."""

    @nn.nowrap
    def make_blocks(self) -> list[nn.Module]:
        return [VisionTransformer(width=384, depth=12, heads=6, dtype=self.dtype)]


class TextEncoder(nn.Module):
    """BERT or, with `relative_buckets`, MPNet. It takes tokens that are already looked up."""

    depth: int
    heads: int
    hidden: int
    epsilon: float
    relative_buckets: int = 0

    @nn.compact
    def __call__(self, tokens: Tokens, mask: Bool[Array, "n tokens"]) -> Tokens:
        bias = jnp.where(mask, 0, -jnp.inf)[:, None, None]
        if self.relative_buckets:
            table = self.param("relative_bias", nn.initializers.zeros, (self.relative_buckets, self.heads))
            bias += table[_relative_buckets(tokens.shape[1], self.relative_buckets)].transpose(2, 0, 1)
        tokens = nn.LayerNorm(self.epsilon, name="norm")(tokens)
        for index in range(self.depth):
            tokens = EncoderLayer(self.heads, self.hidden, self.epsilon, False, name=f"layer_{index}")(tokens, bias)
        return tokens


def _relative_buckets(length: int, buckets: int) -> Int[np.ndarray, "tokens tokens"]:
    """Half the buckets for each direction: one for each short distance, then logarithmic up to 128."""
    offset, exact = np.arange(length) - np.arange(length)[:, None], buckets // 4
    distance = abs(offset)
    far = exact + exact * np.log2(np.maximum(distance, exact) / exact) / np.log2(128 / exact)
    return np.where(distance < exact, distance, np.minimum(far.astype(int), 2 * exact - 1)) + (offset > 0) * 2 * exact
