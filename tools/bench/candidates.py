"""Changes that may speed up an accelerator, each as a patch on the library. One that wins moves into it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsljax.data.augment import augment
from fsljax.models import cpu_convolution, layers
from fsljax.models.backbones import ResidualBlock

WORKS = ("joint", "pretrain", "embed")

_convolution, _grow = layers.xla_convolution, layers.grow


class Candidate(NamedTuple):
    works: tuple[str, ...]  # Those that it can change.
    patches: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    xla_flags: str = ""
    settings: dict[str, Any] = {}  # noqa: RUF012


def _padded_channels(multiple: int, maps: Array, kernel: Array) -> Array:
    more, none = (0, -maps.shape[-1] % multiple), (0, 0)
    return _convolution(jnp.pad(maps, (none, none, none, more)), jnp.pad(kernel, (none, none, more, none)))


def _products_where_thin(maps: Array, kernel: Array) -> Array:
    """1×1 and first-layer convolutions as matrix products, which XLA can fuse with their neighbours."""
    is_product = len(kernel) == 1 or cpu_convolution.is_thin(maps)
    return cpu_convolution.convolve(maps, kernel) if is_product else _convolution(maps, kernel)


def _coarse_augment(*arguments: Any, **options: Any) -> Array:
    with jax.default_matmul_precision("BF16_BF16_F32"):
        return augment(*arguments, **options)


def _keep_only_convolutions(primitive: Any, *_: Any, **__: Any) -> bool:
    """The gradient then recomputes norm and activation inside its own fusions, and does not read them."""
    return primitive.name in ("conv_general_dilated", "reduce_sum")


class _RecomputingBlock(ResidualBlock):
    @nn.compact
    def __call__(self, maps: Array, *, train: bool, step: Array | int = 0) -> Array:
        def block(module: ResidualBlock, maps: Array, step: Array) -> Array:
            return ResidualBlock.__call__(module, maps, train=train, step=step)

        return nn.remat(block, policy=_keep_only_convolutions, prevent_cse=False)(self, maps, step)


def _convolving(convolution: Callable[[Array, Array], Array]) -> Candidate:
    return Candidate(("joint", "embed"), {"fsljax.models.layers.xla_convolution": convolution})


def _flag(flag: str) -> Candidate:
    return Candidate(("joint", "embed"), xla_flags=f"--xla_gpu_{flag}")


CANDIDATES = {
    "shipped": Candidate(WORKS),
    "channels_8": _convolving(functools.partial(_padded_channels, 8)),
    "channels_64": _convolving(functools.partial(_padded_channels, 64)),
    "thin_products": _convolving(_products_where_thin),
    "layout_nhwc": _flag("force_conv_nhwc=true"),
    "layout_nchw": _flag("force_conv_nchw=true"),
    "recomputed_norm": Candidate(("joint",), {"fsljax.models.backbones.ResidualBlock": _RecomputingBlock}),
    "cudnn_fusion": _flag("experimental_enable_conv_fusion=true"),
    "tuned_fusions": _flag("experimental_enable_fusion_autotuner=true"),
    "command_buffers": _flag("enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE"),
    "separable_drop_block": Candidate(
        ("joint",), {"fsljax.models.layers.grow": lambda seeds, height, width: _grow(_grow(seeds, height, 1), 1, width)}
    ),
    "hardware_random_bits": Candidate(
        ("joint", "pretrain"), {"jax.random.key": functools.partial(jax.random.key, impl="rbg")}
    ),
    "coarse_augmentation": Candidate(("pretrain",), {"fsljax.data.augment.augment": _coarse_augment}),
    **{
        f"steps_{count}": Candidate(
            ("joint",), {"fsljax.training.step.image_steps_per_dispatch": lambda _, count=count: count}
        )
        for count in (1, 100)
    },
    **{
        f"batch_{size}": Candidate(("embed",), {"fsljax.evaluation.embedding._batch_size": lambda *_, size=size: size})
        for size in (128, 2048)
    },
    "tfdata_feed": Candidate(("joint", "pretrain"), settings={"data.feed": "tfdata"}),
}
