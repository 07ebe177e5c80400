"""Conv-4 and ResNet-12: images in, feature maps out."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from fsljax.models.layers import ConvNorm, DropBlock, Maps, he_normal_fan_out, max_pool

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
        return ((images - mean) / std).astype(self.dtype)


class Backbone(nn.Module):
    """Standardised pixels through a sequence of blocks, which subclasses supply."""

    dtype: Any = jnp.float32
    pixel_mean: ClassVar[Colour] = IMAGENET_MEAN
    pixel_std: ClassVar[Colour] = IMAGENET_STD

    @nn.nowrap
    def make_blocks(self) -> Sequence[nn.Module]:
        return ()

    def setup(self) -> None:
        self.pixels = Standardise(self.pixel_mean, self.pixel_std, self.dtype)
        self.block = self.make_blocks()

    def __call__(self, images: Images, *, train: bool, step: Array | int = 0) -> Maps:
        maps = self.pixels(images)
        for block in self.block:
            maps = block(maps, train=train, step=step)
        return maps.astype(jnp.float32)


class ConvBlock(nn.Module):
    features: int

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Maps:
        return nn.relu(ConvNorm(self.features, bias=True, pool=True, name="conv")(maps, train=train))


class Conv4(Backbone):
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
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Maps:
        def conv(maps: Maps, name: str, size: Literal[1, 3] = 3) -> Maps:
            return ConvNorm(self.features, size, kernel_init=he_normal_fan_out, name=name)(maps, train=train)

        residual = nn.leaky_relu(conv(maps, "conv1"), 0.1)
        residual = nn.leaky_relu(conv(residual, "conv2"), 0.1)
        total = conv(residual, "conv3") + conv(maps, "shortcut", size=1)
        maps = nn.leaky_relu(max_pool(total), 0.1)  # The two commute, and this order is cheaper.
        if train and self.dropout and self.drop_blocks:
            return DropBlock(self.dropout, name="drop")(maps, step=step)
        return nn.Dropout(self.dropout, deterministic=not train, name="drop")(maps)


class ResNet12(Backbone):
    """Four residual blocks: dropout after the first two, DropBlock after the others."""

    widths: tuple[int, ...] = (64, 160, 320, 640)
    dropout: float = 0.1
    pixel_mean: ClassVar[Colour] = (120.39586422, 115.59361427, 104.54012653)
    pixel_std: ClassVar[Colour] = (70.68188272, 68.27635443, 72.54505529)

    @nn.nowrap
    def make_blocks(self) -> Sequence[nn.Module]:
        return [ResidualBlock(width, self.dropout, index >= 2) for index, width in enumerate(self.widths)]
