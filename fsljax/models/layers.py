"""Layers with PyTorch's initial values and batch-norm settings, which the papers' recipes assume."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsljax.models import cpu_convolution
from fsljax.models.cpu_convolution import Maps

fan_in_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # ±1/√fan_in
he_normal_fan_out = nn.initializers.variance_scaling(2, "fan_out", "normal")

_NORM_EPSILON = 1e-5
_NORM_UPDATE = 0.1


def _bias_initializer(fan_in: int) -> Callable[..., Array]:
    def initialize(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return initialize


def dense(
    inputs: Float[Array, "*batch inputs"], features: int, name: str, *, bias: bool = True, **options: Any
) -> Float[Array, "*batch features"]:
    """A float32 linear layer, for use inside a compact method."""
    options = {"kernel_init": fan_in_uniform, "bias_init": _bias_initializer(inputs.shape[-1]), **options}
    return nn.Dense(features, use_bias=bias, precision="highest", name=name, **options)(inputs)


def max_pool(maps: Maps) -> Maps:
    """2×2 maximum. Odd sizes round down."""
    count, height, width, channels = maps.shape
    even = maps[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(count, height // 2, 2, width // 2, 2, channels).max((2, 4))


def convolve(
    maps: Maps, kernel: Float[Array, "size size inputs outputs"], finish: Callable[[Maps], Any] = lambda maps: maps
) -> Any:
    """Returns `finish` of a convolution that keeps the size. `finish` must treat each image alone."""

    def built_in(maps: Maps, kernel: Array) -> Any:
        precision = "highest" if maps.dtype == jnp.float32 else None
        layout = ("NHWC", "HWIO", "NHWC")
        return finish(
            lax.conv_general_dilated(maps, kernel, (1, 1), "SAME", dimension_numbers=layout, precision=precision)
        )

    def on_cpu(maps: Maps, kernel: Array) -> Any:
        wide = maps.astype(jnp.float32), kernel.astype(jnp.float32)
        return cpu_convolution.convolve(*wide, lambda result: finish(result.astype(maps.dtype)))

    kernel = kernel.astype(maps.dtype)
    if len(kernel) == 1:
        return finish(jnp.matmul(maps, kernel[0, 0], precision="highest"))
    if len(kernel) == 3:
        return lax.platform_dependent(maps, kernel, cpu=on_cpu, default=built_in)
    return built_in(maps, kernel)


class ConvNorm(nn.Module):
    """Convolution, batch norm and, with `pool`, a 2×2 maximum.

    They are one layer so that the norm's gain folds into the kernel, which lets pooling come
    first and leaves a quarter of the values to normalise. Statistics are float32.
    """

    features: int
    size: int = 3
    bias: bool = False
    pool: bool = False
    kernel_init: Callable[..., Array] = fan_in_uniform

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool) -> Maps:
        shape = (self.features,)
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, maps.shape[-1], *shape))
        bias = self.param("bias", _bias_initializer(kernel[..., 0].size), shape) if self.bias else 0.0
        scale = self.param("scale", nn.initializers.ones, shape)
        offset = self.param("offset", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        pool = max_pool if self.pool else lambda maps: maps

        if not train:
            gain = scale * lax.rsqrt(running_variance.value + _NORM_EPSILON)
            shift = offset + gain * (bias - running_mean.value)
            return (convolve(maps, kernel * gain, pool) + shift).astype(maps.dtype)

        def pool_and_measure(result: Maps) -> tuple[Maps, Array, Array]:
            wide = result.astype(jnp.float32)
            return pool(result), wide.mean((1, 2)), jnp.square(wide).mean((1, 2))

        # A maximum commutes only with a positive gain, so the scale's sign moves into the kernel.
        sign = jnp.where(scale < 0, -1.0, 1.0)
        pooled, means, squares = convolve(maps, kernel * sign, pool_and_measure)
        mean = means.mean(0)
        variance = jnp.maximum(squares.mean(0) - mean**2, 0)

        count = maps[..., 0].size
        running_mean.value += _NORM_UPDATE * (sign * mean + bias - running_mean.value)
        running_variance.value += _NORM_UPDATE * (variance * count / max(count - 1, 1) - running_variance.value)

        gain = sign * scale * lax.rsqrt(variance + _NORM_EPSILON)
        return (pooled * gain + (offset - gain * mean)).astype(maps.dtype)


class DropBlock(nn.Module):
    """Zeroes squares of each channel (Ghiasi et al., NeurIPS 2018), at a rate that ramps up from 0."""

    rate: float = 0.1
    size: int = 5
    ramp_steps: int = 40_000

    @nn.compact
    def __call__(self, maps: Maps, *, step: Array | int) -> Maps:
        count, height, width, channels = maps.shape
        size = min(self.size, height, width)
        corners = height - size + 1, width - size + 1
        rate = self.rate * jnp.minimum(step / self.ramp_steps, 1.0)
        probability = rate * height * width / (size**2 * corners[0] * corners[1])
        seeds = jax.random.bernoulli(self.make_rng("dropout"), probability, (count, *corners, channels))
        spread = (size - 1, size - 1)
        dropped = lax.reduce_window(
            seeds, False, lax.bitwise_or, (1, size, size, 1), (1, 1, 1, 1), ((0, 0), spread, spread, (0, 0))
        )
        rescale = dropped.size / jnp.maximum((~dropped).sum(), 1)
        return jnp.where(dropped, 0, maps * rescale.astype(maps.dtype))
