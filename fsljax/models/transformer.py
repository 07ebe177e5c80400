"""One transformer layer, and the encoders that run pretrained weights on it, for images and for text."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fsljax.models.cpu_convolution import Maps

Tokens = Float[Array, "n tokens width"]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": functools.partial(nn.gelu, approximate=False),
    "gelu_pytorch_tanh": nn.gelu,
    "quick_gelu": lambda values: values * nn.sigmoid(1.702 * values),
    "swiglu": lambda values: nn.silu(jnp.split(values, 2, -1)[0]) * jnp.split(values, 2, -1)[1],
}


class Layer(nn.Module):
    """The parts of a transformer layer. Subclasses put them in order."""

    heads: int
    hidden: int
    epsilon: float
    activation: str = "gelu"
    dtype: Any = jnp.float32

    @nn.nowrap
    def product(self, left: Array, right: Array) -> Array:
        """Only its factors are rounded to `dtype`. A CPU is fastest so, and nothing else loses precision."""
        factors = left.astype(self.dtype), right.astype(self.dtype)
        precision = "highest" if jnp.dtype(self.dtype) == jnp.float32 else None
        return jnp.matmul(*factors, precision=precision, preferred_element_type=jnp.float32)

    @nn.nowrap
    def linear(self, inputs: Array, features: int, name: str) -> Array:
        dense = nn.Dense(
            features,
            promote_dtype=lambda *arrays, **_: list(arrays),
            dot_general=lambda rows, kernel, *_, **__: self.product(rows, kernel),
            name=name,
        )
        return dense(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], features)

    @nn.nowrap
    def attend(self, askers: Float[Array, "n askers width"], tokens: Tokens, bias: Array | float = 0.0) -> Array:
        count, _, width = tokens.shape

        def by_head(inputs: Array, name: str) -> Float[Array, "n heads tokens size"]:
            return self.linear(inputs, width, name).reshape(*inputs.shape[:2], self.heads, -1).swapaxes(1, 2)

        queries = by_head(askers, "query") / math.sqrt(width // self.heads)
        weights = nn.softmax(self.product(queries, by_head(tokens, "key").mT) + bias)
        mixed = self.product(weights, by_head(tokens, "value"))
        return self.linear(mixed.swapaxes(1, 2).reshape(count, -1, width), width, "attended")

    @nn.nowrap
    def feed_forward(self, tokens: Tokens) -> Tokens:
        hidden = self.linear(tokens, self.hidden * (2 if self.activation == "swiglu" else 1), "hidden")
        return self.linear(_ACTIVATIONS[self.activation](hidden), tokens.shape[-1], "output")

    @nn.nowrap
    def norm(self, tokens: Tokens, name: str) -> Tokens:
        return nn.LayerNorm(self.epsilon, name=name)(tokens)


class NormFirstLayer(Layer):
    """As in ViT and CLIP."""

    @nn.compact
    def __call__(self, tokens: Tokens, bias: Array | float = 0.0, *, keep: int | None = None) -> Array:
        """Returns only the first `keep` tokens, which saves computing the others."""
        normed = self.norm(tokens, "norm1")
        tokens = tokens[:, :keep] + self.attend(normed[:, :keep], normed, bias)
        return tokens + self.feed_forward(self.norm(tokens, "norm2"))


class NormAfterLayer(Layer):
    """As in BERT."""

    @nn.compact
    def __call__(self, tokens: Tokens, bias: Array) -> Tokens:
        tokens = self.norm(tokens + self.attend(tokens, tokens, bias), "norm1")
        return self.norm(tokens + self.feed_forward(tokens), "norm2")


class AttentionPool(Layer):
    """SigLIP's: one learned token attends to all."""

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "n 1 width"]:
        count, _, width = tokens.shape
        probe = self.param("probe", nn.initializers.normal(0.02), (width,))
        pooled = self.attend(jnp.broadcast_to(probe, (count, 1, width)), tokens)
        return pooled + self.feed_forward(self.norm(pooled, "norm2"))


def _through_layers(parent: nn.Module, layer: Layer, count: int, tokens: Tokens, bias: Array | float = 0.0) -> Tokens:
    """Through the parent's first `count` layers, which are all like `layer` and so need to be traced only once."""
    for name in (f"layer_{index}" for index in range(count)):
        if parent.is_initializing():
            tokens = layer.copy(parent=parent, name=name)(tokens, bias)
        else:
            tokens = _apply(layer, parent.get_variable("params", name, {}), tokens, bias)
    return tokens


@functools.partial(jax.jit, static_argnums=0)
def _apply(layer: Layer, params: Any, tokens: Tokens, bias: Array | float) -> Any:
    return layer.apply({"params": params}, tokens, bias)


class VisionTransformer(nn.Module):
    """An image's class token or, with `pools_by_attention`, its pooled patches."""

    width: int
    depth: int
    heads: int
    hidden: int
    patch: int
    grid: int  # The side of the learned position table.
    epsilon: float = 1e-6
    activation: str = "gelu"
    pools_by_attention: bool = False
    normalises_input: bool = False
    projection: int = 0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Float[Array, "n 1 1 dim"]:
        count, side, patch = len(maps), maps.shape[1] // self.patch, self.patch
        patches = maps[:, : side * patch, : side * patch].reshape(count, side, patch, side, patch, 3).swapaxes(2, 3)
        tokens = nn.Dense(self.width, precision="highest", name="patches")(patches.reshape(count, side**2, -1))
        table = self.param("positions", nn.initializers.normal(0.02), (self.grid, self.grid, self.width))
        resize = _bicubic(self.grid, side)
        tokens += jnp.einsum("ia,abc,jb->ijc", resize, table, resize, precision="highest").reshape(1, side**2, -1)
        if not self.pools_by_attention:
            first = self.param("class_token", nn.initializers.normal(0.02), (self.width,))
            tokens = jnp.concatenate([jnp.broadcast_to(first, (count, 1, self.width)), tokens], axis=1)
        if self.normalises_input:
            tokens = nn.LayerNorm(self.epsilon, name="input_norm")(tokens)
        sizes = self.heads, self.hidden, self.epsilon, self.activation, self.dtype
        whole_layers = self.depth if self.pools_by_attention else self.depth - 1
        tokens = _through_layers(self, NormFirstLayer(*sizes, parent=None), whole_layers, tokens)
        if not self.pools_by_attention:
            tokens = NormFirstLayer(*sizes, name=f"layer_{whole_layers}")(tokens, keep=1)
        tokens = nn.LayerNorm(self.epsilon, name="norm")(tokens)
        if self.pools_by_attention:
            tokens = AttentionPool(*sizes, name="pool")(tokens)
        if self.projection:
            tokens = nn.Dense(self.projection, precision="highest", name="projection")(tokens)
        return tokens[:, None]


def _bicubic(source: int, target: int) -> np.ndarray:
    """PyTorch's bicubic resampling as a matrix: Keys' kernel with a = −0.75, edges repeated, no antialiasing."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = abs(centres[:, None] - taps)
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1)]).astype(np.float32)


class TextTower(nn.Module):
    """SigLIP's or, with `causal`, CLIP's. It takes tokens that are already looked up, and reads one of each text."""

    depth: int
    heads: int
    hidden: int
    epsilon: float
    activation: str
    projection: int
    causal: bool

    @nn.compact
    def __call__(self, tokens: Tokens, read_at: Int[Array, " n"]) -> Float[Array, "n projection"]:
        bias = jnp.where(jnp.tri(tokens.shape[1], dtype=bool), 0, -jnp.inf)[None, None] if self.causal else 0.0
        layer = NormFirstLayer(self.heads, self.hidden, self.epsilon, self.activation, parent=None)
        tokens = _through_layers(self, layer, self.depth, tokens, bias)
        read = nn.LayerNorm(self.epsilon, name="norm")(tokens[jnp.arange(len(tokens)), read_at])
        return nn.Dense(self.projection, precision="highest", name="projection")(read)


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
            bias += table[_relative_buckets(tokens.shape[1], self.relative_buckets)].transpose(2, 0, 1)[None]
        tokens = nn.LayerNorm(self.epsilon, name="input_norm")(tokens)
        return _through_layers(
            self, NormAfterLayer(self.heads, self.hidden, self.epsilon, parent=None), self.depth, tokens, bias
        )


def _relative_buckets(length: int, buckets: int) -> Int[np.ndarray, "tokens tokens"]:
    """Half the buckets for each direction: one for each short distance, then logarithmic up to 128."""
    offset, exact = np.arange(length) - np.arange(length)[:, None], buckets // 4
    distance = abs(offset)
    far = exact + exact * np.log2(np.maximum(distance, exact) / exact) / np.log2(128 / exact)
    return np.where(distance < exact, distance, np.minimum(far.astype(int), 2 * exact - 1)) + (offset > 0) * 2 * exact
