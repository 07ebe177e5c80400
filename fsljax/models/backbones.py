"""The contract of a backbone, and Conv-4 and ResNet-12."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from fsljax.base.errors import InputError
from fsljax.models.cpu_convolution import Maps
from fsljax.models.layers import DROPBLOCK_RAMP, ConvNorm, DropBlock, he_normal_fan_out, like
from fsljax.models.pooling import max_pool
from fsljax.models.variables import Variables

Images = Shaped[Array, "n height width 3"]  # RGB on 0 to 255.
Colour = tuple[float, float, float]

IMAGENET_MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
IMAGENET_STD = (0.229 * 255, 0.224 * 255, 0.225 * 255)


class Standardise(nn.Module):
    """The pixel statistics are stored with the weights, since imported ones may expect others."""

    mean: Colour
    std: Colour
    dtype: Any

    @nn.compact
    def __call__(self, images: Images) -> Maps:
        mean = self.variable("constants", "mean", jnp.array, self.mean).value
        std = self.variable("constants", "std", jnp.array, self.std).value
        return ((images - like(mean, images)) / like(std, images)).astype(self.dtype)


class Backbone(nn.Module):
    """Images in, features out. Define `__call__`, and see `register_backbone`.

    `model.precision` sets `dtype`, and the images arrive in it, standardised by `pixel_mean` and `pixel_std`.

    >>> class Colours(fsljax.Backbone):
    ...     def __call__(self, images, *, train):
    ...         return images.mean((1, 2))
    """

    dtype: Any = dataclasses.field(default=jnp.float32, kw_only=True)
    pixel_mean: ClassVar[Colour] = IMAGENET_MEAN
    pixel_std: ClassVar[Colour] = IMAGENET_STD

    def __call__(self, images: Maps, *, train: bool) -> Array:
        """Feature maps [n, height, width, channels], or vectors [n, dim]."""
        raise TypeError(f"{type(self).__name__} must define __call__(self, images, *, train)")

    @nn.compact
    def maps(self, images: Images, *, train: bool, step: Array | int = 0) -> Array:
        """What models call: float32 feature maps, from pixels as they are stored."""
        standardise = Standardise(self.pixel_mean, self.pixel_std, self.dtype, name="pixels")
        return _as_maps(self(standardise(images), train=train))

    @nn.nowrap
    def make_blocks(self) -> Sequence[nn.Module]:
        """The blocks after which ASL may attend, if it is made of any."""
        return ()

    @nn.nowrap
    def for_inference(self, variables: Variables) -> Variables:
        """Variables that give the same features, in the form that is fastest for many batches."""
        return variables

    @property
    def ramp_steps(self) -> int:
        """Over how many steps its regularisation grows. 0 if it does not."""
        return 0


def _as_maps(features: Array) -> Array:
    if features.ndim not in (2, 4):
        raise InputError(f"a backbone must return [n, dim] or [n, height, width, channels], and not {features.shape}")
    return (features[:, None, None] if features.ndim == 2 else features).astype(jnp.float32)


class GivenFeatures(Backbone):
    """Stands in for a backbone where the data are features already."""

    def maps(self, images: Array, *, train: bool, step: Array | int = 0) -> Array:
        return _as_maps(images)


class BlockBackbone(Backbone):
    """Standardised pixels through the blocks of `make_blocks`."""

    def setup(self) -> None:
        self.pixels = Standardise(self.pixel_mean, self.pixel_std, self.dtype)
        self.block = self.make_blocks()

    def maps(self, images: Images, *, train: bool, step: Array | int = 0) -> Array:
        maps = self.pixels(images)
        for block in self.block:
            maps = block(maps, train=train, step=step)
        return maps.astype(jnp.float32)


class ConvBlock(nn.Module):
    features: int

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Array:
        return nn.relu(ConvNorm(self.features, bias=True, pool=True, name="conv")(maps, train=train))


class Conv4(BlockBackbone):
    """Four blocks of convolution, batch norm, ReLU and pooling (Vinyals et al., NeurIPS 2016)."""

    widths: tuple[int, ...] = (64, 64, 64, 64)

    @nn.nowrap
    def make_blocks(self) -> Sequence[nn.Module]:
        return [ConvBlock(width) for width in self.widths]


class ResidualBlock(nn.Module):
    features: int
    dropout: float = 0.0
    drop_blocks: bool = False

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Array:
        def conv(maps: Maps, name: str, size: Literal[1, 3] = 3) -> Array:
            return ConvNorm(self.features, size, kernel_init=he_normal_fan_out, name=name)(maps, train=train)

        residual = nn.leaky_relu(conv(maps, "conv1"), 0.1)
        residual = nn.leaky_relu(conv(residual, "conv2"), 0.1)
        total = conv(residual, "conv3") + conv(maps, "shortcut", size=1)
        maps = nn.leaky_relu(max_pool(total), 0.1)  # The two commute, and this order is cheaper.
        if train and self.dropout and self.drop_blocks:
            return DropBlock(self.dropout, name="drop")(maps, step=step)
        return nn.Dropout(self.dropout, deterministic=not train, name="drop")(maps)


class ResNet12(BlockBackbone):
    """Four residual blocks: dropout after the first two, DropBlock after the others."""

    widths: tuple[int, ...] = (64, 160, 320, 640)
    dropout: float = 0.1
    pixel_mean: ClassVar[Colour] = (120.39586422, 115.59361427, 104.54012653)
    pixel_std: ClassVar[Colour] = (70.68188272, 68.27635443, 72.54505529)

    @property
    def ramp_steps(self) -> int:
        return DROPBLOCK_RAMP if self.dropout else 0

    @nn.nowrap
    def make_blocks(self) -> Sequence[nn.Module]:
        return [ResidualBlock(width, self.dropout, index >= 2) for index, width in enumerate(self.widths)]
