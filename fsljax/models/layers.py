"""Layers with PyTorch's initial values and batch-norm settings, which the papers' recipes assume."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from fsljax.models import cpu_convolution
from fsljax.models.cpu_convolution import Maps
from fsljax.models.pooling import max_pool

fan_in_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # ±1/√fan_in
he_normal_fan_out = nn.initializers.variance_scaling(2, "fan_out", "normal")

DROPBLOCK_RAMP = 40_000  # Steps.

_NORM_EPSILON = 1e-5
_NORM_UPDATE = 0.1


class Convolved(NamedTuple):
    maps: Maps
    mean: Float[Array, " channels"]  # These two are taken before pooling.
    mean_square: Float[Array, " channels"]


def like(values: Array, other: Array) -> Array:
    """The values with leading axes of 1, to broadcast against the last axes of `other`."""
    return lax.broadcast_to_rank(jnp.asarray(values), other.ndim)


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


def xla_convolution(
    maps: Maps, kernel: Float[Array, "size size channels outputs"]
) -> Float[Array, "n height width outputs"]:
    layout, precision = ("NHWC", "HWIO", "NHWC"), "highest" if maps.dtype == jnp.float32 else None
    return lax.conv_general_dilated(maps, kernel, (1, 1), "SAME", dimension_numbers=layout, precision=precision)


def summarise(result: Maps, dtype: Any, *, pool: bool) -> Convolved:
    """A convolution's moments, and its result in `dtype` after any pooling."""
    wide, result = result.astype(jnp.float32), result.astype(dtype)
    return Convolved(max_pool(result) if pool else result, wide.mean((0, 1, 2)), jnp.square(wide).mean((0, 1, 2)))


def convolve(maps: Maps, kernel: Float[Array, "size size inputs outputs"], *, pool: bool = False) -> Convolved:
    """A convolution that keeps the size, then with `pool` a 2×2 maximum."""

    def built_in(maps: Maps, kernel: Array) -> Convolved:
        return summarise(xla_convolution(maps, kernel), maps.dtype, pool=pool)

    def on_cpu(maps: Maps, kernel: Array) -> Convolved:
        wide = maps.astype(jnp.float32), kernel.astype(jnp.float32)
        if pool and len(kernel) == 3 and cpu_convolution.is_thin(maps) and maps.shape[1] % 2 == maps.shape[2] % 2 == 0:
            pooled, mean, square = cpu_convolution.convolve_and_pool(*wide)
            return Convolved(pooled.astype(maps.dtype), mean, square)
        return summarise(cpu_convolution.convolve(*wide), maps.dtype, pool=pool)

    return lax.platform_dependent(maps, kernel.astype(maps.dtype), cpu=on_cpu, default=built_in)


class ConvNorm(nn.Module):
    """Convolution, batch norm and, with `pool`, a 2×2 maximum.

    They are one layer so that the norm's gain folds into the kernel, which lets pooling come
    first and leaves a quarter of the values to normalise. Statistics are float32.
    """

    features: int
    size: int = 3  # The default convolution takes 1 and 3.
    bias: bool = False
    pool: bool = False
    kernel_init: Callable[..., Array] = fan_in_uniform
    convolution: Callable[..., Convolved] = convolve

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool) -> Float[Array, "n _ _ features"]:
        shape = (self.features,)
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, maps.shape[-1], *shape))
        bias = self.param("bias", _bias_initializer(kernel[..., 0].size), shape) if self.bias else 0.0
        scale = self.param("scale", nn.initializers.ones, shape)
        offset = self.param("offset", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, shape)

        if not train:
            gain = scale * lax.rsqrt(running_variance.value + _NORM_EPSILON)
            shift = offset + gain * (bias - running_mean.value)
            return (
                self.convolution(maps, kernel * like(gain, kernel), pool=self.pool).maps + like(shift, maps)
            ).astype(maps.dtype)

        # A maximum commutes only with a positive gain, so the scale's sign moves into the kernel.
        sign = jnp.where(scale < 0, -1.0, 1.0)
        pooled, mean, mean_square = self.convolution(maps, kernel * like(sign, kernel), pool=self.pool)
        variance = jnp.maximum(mean_square - mean**2, 0)

        count = maps[..., 0].size
        running_mean.value += _NORM_UPDATE * (sign * mean + bias - running_mean.value)
        running_variance.value += _NORM_UPDATE * (variance * count / max(count - 1, 1) - running_variance.value)

        gain = sign * scale * lax.rsqrt(variance + _NORM_EPSILON)
        return (pooled * like(gain, maps) + like(offset - gain * mean, maps)).astype(maps.dtype)


def grow(seeds: Bool[Array, "n rows columns channels"], height: int, width: int) -> Bool[Array, "n _ _ channels"]:
    """Makes each seed the top left corner of a rectangle."""
    window = (1, height, width, 1)
    return lax.reduce_window(seeds, False, lax.bitwise_or, window, (1,) * 4, [(side - 1,) * 2 for side in window])


class DropBlock(nn.Module):
    """Zeroes squares of each channel (Ghiasi et al., NeurIPS 2018), at a rate that ramps up from 0."""

    rate: float = 0.1
    size: int = 5
    ramp_steps: int = DROPBLOCK_RAMP

    @nn.compact
    def __call__(self, maps: Maps, *, step: Array | int) -> Maps:
        count, height, width, channels = maps.shape
        size = min(self.size, height, width)
        corners = height - size + 1, width - size + 1
        rate = self.rate * jnp.minimum(step / self.ramp_steps, 1.0)
        probability = rate * height * width / (size**2 * corners[0] * corners[1])
        seeds = jax.random.bernoulli(self.make_rng("dropout"), probability, (count, *corners, channels))
        dropped = grow(seeds, size, size)
        rescale = dropped.size / jnp.maximum((~dropped).sum(), 1)
        return jnp.where(dropped, 0, maps * rescale.astype(maps.dtype))
