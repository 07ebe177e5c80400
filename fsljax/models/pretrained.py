"""Backbones that run pretrained weights, built from a design that formats/pretrained.py has read."""

import functools
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.core import FrozenDict
from jax import lax
from jaxtyping import Array

from fsljax.models.backbones import Backbone, BlockBackbone, Colour
from fsljax.models.cpu_convolution import Maps
from fsljax.models.layers import ConvNorm, Convolved, convolve, summarise
from fsljax.models.transformer import VisionTransformer
from fsljax.models.variables import Variables, flat, nested


def from_design(design: Mapping[str, Any]) -> BlockBackbone:
    mean, std = (tuple(255 * value for value in design[key]) for key in ("pixel_mean", "pixel_std"))
    if "transformer" in design:
        return Transformer(colours=(mean, std), sizes=FrozenDict(design["transformer"]))
    sizes: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in design["resnet"].items()
    }
    return ResNet(colours=(mean, std), **sizes)


class Pretrained(BlockBackbone):
    colours: tuple[Any, Any] = ((), ())

    @property
    def pixel_mean(self) -> Any:  # type: ignore[override]
        return self.colours[0]

    @property
    def pixel_std(self) -> Any:  # type: ignore[override]
        return self.colours[1]


class _OfTransformers(Backbone):
    @nn.nowrap
    def for_inference(self, variables: Variables) -> Variables:
        """The layers would round their kernels again for every batch."""
        weights = flat(variables)
        kernels = filter(re.compile(r".*/(layer_\d+|pool)/\w+/kernel").fullmatch, weights)
        return nested(weights | {name: weights[name].astype(jnp.dtype(self.dtype), copy=False) for name in kernels})


class Transformer(Pretrained, _OfTransformers):
    """DINOv2, ViT, SigLIP or CLIP. The image's one vector is returned as a 1×1 map."""

    sizes: FrozenDict = FrozenDict()

    @nn.nowrap
    def make_blocks(self) -> list[nn.Module]:
        return [VisionTransformer(dtype=self.dtype, **self.sizes)]


class SideBySide(_OfTransformers):
    """The vectors of several transformers, joined. Each standardises the pixels in its own way."""

    parts: tuple[Backbone, ...] = ()
    pixel_mean: ClassVar[Colour] = (0, 0, 0)
    pixel_std: ClassVar[Colour] = (1, 1, 1)

    @nn.compact
    def __call__(self, images: Maps, *, train: bool) -> Array:
        parts = [part.copy(dtype=self.dtype, name=f"part_{index}") for index, part in enumerate(self.parts)]
        return jnp.concatenate([part.maps(images, train=train) for part in parts], axis=-1)


def _strided(maps: Maps, kernel: Array, *, stride: int, pool: bool) -> Convolved:
    """Padded on both sides alike, as in PyTorch."""
    if len(kernel) == 1:
        return convolve(maps[:, ::stride, ::stride], kernel, pool=pool)
    if stride == 1:
        return convolve(maps, kernel, pool=pool)
    layout, precision = ("NHWC", "HWIO", "NHWC"), "highest" if maps.dtype == jnp.float32 else None
    padding, kernel = [(len(kernel) // 2,) * 2] * 2, kernel.astype(maps.dtype)
    result = lax.conv_general_dilated(
        maps, kernel, (stride,) * 2, padding, dimension_numbers=layout, precision=precision
    )
    return summarise(result, maps.dtype, pool=pool)


def _conv(maps: Maps, name: str, features: int, size: int, stride: int, *, train: bool) -> Array:
    convolution = functools.partial(_strided, stride=stride)
    return ConvNorm(features, size, convolution=convolution, name=name)(maps, train=train)


class Stem(nn.Module):
    features: int

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Array:
        maps = nn.relu(_conv(maps, "conv1", self.features, 7, 2, train=train))
        return nn.max_pool(maps, (3, 3), (2, 2), [(1, 1)] * 2)


class Unit(nn.Module):
    """Convolutions, each given by its features, size and stride, around which the input passes."""

    layers: tuple[tuple[int, int, int], ...]

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool) -> Array:
        residual = maps
        for number, layer in enumerate(self.layers, 1):
            residual = _conv(residual if number == 1 else nn.relu(residual), f"conv{number}", *layer, train=train)
        features, stride = self.layers[-1][0], max(layer[2] for layer in self.layers)
        if stride > 1 or features != maps.shape[-1]:
            maps = _conv(maps, "shortcut", features, 1, stride, train=train)
        return nn.relu(residual + maps)


class Stage(nn.Module):
    features: int
    depth: int
    stride: int
    bottleneck: bool
    strides_early: bool

    @nn.compact
    def __call__(self, maps: Maps, *, train: bool, step: Array | int = 0) -> Array:
        wide, narrow = self.features, self.features // 4
        for index in range(self.depth):
            stride = 1 if index else self.stride
            early, late = (stride, 1) if self.strides_early else (1, stride)
            bottleneck, basic = ((narrow, 1, early), (narrow, 3, late), (wide, 1, 1)), ((wide, 3, stride), (wide, 3, 1))
            maps = Unit(bottleneck if self.bottleneck else basic, name=f"unit_{index}")(maps, train=train)
        return maps


class ResNet(Pretrained):
    """ImageNet's ResNets (He et al., CVPR 2016)."""

    stem: int = 64
    widths: tuple[int, ...] = ()
    depths: tuple[int, ...] = ()
    bottleneck: bool = True
    first_stride: int = 1
    strides_early: bool = False

    @nn.nowrap
    def make_blocks(self) -> list[nn.Module]:
        stages = [
            Stage(width, depth, 2 if index else self.first_stride, self.bottleneck, self.strides_early)
            for index, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True))
        ]
        return [Stem(self.stem), *stages]
