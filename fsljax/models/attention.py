"""Attribute-guided attention on feature maps: ASL, and its predecessor AGAM.

Both sit between a backbone's block and what follows it. No layer here has a bias.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsljax.models.cpu_convolution import Maps
from fsljax.models.heads.base import unit
from fsljax.models.layers import dense, fan_in_uniform
from fsljax.models.task import Task

Attributes = Float[Array, "n attribute"]


class Attended(NamedTuple):
    task: Task
    loss: Float[Array, ""] | float = 0.0
    query_attributes: Attributes | None = None


class Attention(nn.Module):
    """From a task of feature maps to the same task, gated."""

    @property
    def needs_attributes(self) -> bool:
        return True


class ChannelGate(nn.Module):
    """sigmoid(m([mean F, a]) + m([max F, a])), with m two layers that narrow to a quarter."""

    @nn.compact
    def __call__(self, maps: Maps, attributes: Attributes | None) -> Float[Array, "n 1 1 channels"]:
        channels = maps.shape[-1]
        pooled = [maps.mean((1, 2)), maps.max((1, 2))]
        if attributes is not None:
            pooled = [jnp.concatenate([summary, attributes], -1) for summary in pooled]
        hidden = nn.relu(dense(jnp.stack(pooled), channels // 4, "hidden", bias=False))
        return nn.sigmoid(dense(hidden.sum(0), channels, "output", bias=False))[:, None, None]


class SpatialGate(nn.Module):
    """Σ_k sigmoid(conv_k([mean, max])), both taken over the channels of F and a together."""

    kernels: tuple[int, ...]

    @nn.compact
    def __call__(self, maps: Maps, attributes: Attributes | None) -> Float[Array, "n height width 1"]:
        total, peak, count = maps.sum(-1), maps.max(-1), maps.shape[-1]
        if attributes is not None:  # The same as broadcasting them over space, without the copy.
            total += attributes.sum(-1)[:, None, None]
            peak = jnp.maximum(peak, attributes.max(-1)[:, None, None])
            count += attributes.shape[-1]
        summary = jnp.stack([total / count, peak], -1)
        weights = [self.param(f"kernel{size}", fan_in_uniform, (size, size, 2, 1)) for size in self.kernels]
        return nn.sigmoid(_convolve_thin(summary, weights)).sum(-1, keepdims=True)


def _convolve_thin(
    maps: Maps, kernels: list[Float[Array, "size size channels 1"]]
) -> Float[Array, "n height width kernels"]:
    """One output channel for each kernel, as a product of shifted rows with banded matrices.

    A convolution from two channels to one leaves every processor's matrix units idle.
    """
    _, height, width, _ = maps.shape
    size = max(len(kernel) for kernel in kernels)
    centred = [jnp.pad(kernel, [((size - len(kernel)) // 2,) * 2] * 2 + [(0, 0)] * 2) for kernel in kernels]
    tap = np.arange(width)[:, None] - np.arange(width) + size // 2
    taps = (tap == np.arange(size)[:, None, None]).astype(np.float32)
    banded = jnp.einsum("ijck,jxy->ixcyk", jnp.concatenate(centred, -1), taps, precision="highest")
    padded = jnp.pad(maps, ((0, 0), (size // 2, size // 2), (0, 0), (0, 0)))
    rows = jnp.stack([padded[:, shift : shift + height] for shift in range(size)], axis=2)
    return jnp.einsum("nhixc,ixcyk->nhyk", rows, banded, precision="highest")


def _flat_attributes(task: Task) -> Attributes:
    assert task.support_attributes is not None
    return task.support_attributes.reshape(task.mask.size, -1)


class Asl(Attention):
    """Attribute-shaped learning (Chen et al., IEEE Signal Processing Letters 2022).

    Support images are gated by their given attributes, and queries by predicted ones. A query's
    true attributes enter the loss and nothing else. The switches give the paper's ablations.
    """

    loss_weight: float = 1.0
    kernels: tuple[int, ...] = (3, 5, 7, 9)
    predictor: bool = True
    channel: bool = True
    spatial: bool = True
    attributes: bool = True
    zero_attributes: bool = False

    @property
    def needs_attributes(self) -> bool:
        return self.attributes

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Attended:
        count = task.mask.size
        maps = jnp.concatenate([task.flat_support, task.query])
        guide, predicted, loss = None, None, jnp.zeros(())
        if self.attributes:
            if self.zero_attributes:
                support, query = jax.tree.map(jnp.zeros_like, (task.support_attributes, task.query_attributes))
                task = task._replace(support_attributes=support, query_attributes=query)
            given = _flat_attributes(task)
            guessed = jnp.zeros((len(task.query), given.shape[-1]))
            if self.predictor:
                estimate = dense(maps.mean((1, 2)), given.shape[-1], "predictor", bias=False)
                guessed = predicted = estimate[count:]
                if train:
                    assert task.query_attributes is not None
                    loss = jnp.mean((estimate[:count] - given) ** 2) + jnp.mean((guessed - task.query_attributes) ** 2)
            guide = jnp.concatenate([given, guessed])
        if self.channel:
            maps *= ChannelGate(name="channel_gate")(maps, guide)
        if self.spatial:  # The outer sigmoid is in the authors' code, though not in their text.
            maps *= nn.sigmoid(SpatialGate(self.kernels, name="spatial_gate")(maps, guide))
        return Attended(task.with_items(maps[:count], maps[count:]), self.loss_weight * loss, predicted)


class Agam(Attention):
    """The attributes-guided attention module (Huang et al., AAAI 2021).

    Queries pass gates of their own, which training aligns with the guided ones on the support.
    """

    channel_weight: float = 1.0
    spatial_weight: float = 0.1

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Attended:
        plain_channel, plain_spatial = (
            ChannelGate(name="plain_channel_gate"),
            SpatialGate((7,), name="plain_spatial_gate"),
        )
        query = task.query * plain_channel(task.query, None)
        query *= plain_spatial(query, None)

        support, attributes = task.flat_support, _flat_attributes(task)
        channel = ChannelGate(name="channel_gate")(support, attributes)
        gated = support * channel
        spatial = SpatialGate((7,), name="spatial_gate")(gated, attributes)
        attended = task.with_items(gated * spatial, query)
        if not train:
            return Attended(attended)
        loss = self.channel_weight * _misalignment(plain_channel(support, None), channel)
        return Attended(attended, loss + self.spatial_weight * _misalignment(plain_spatial(gated, None), spatial))


def _misalignment(plain: Array, guided: Array) -> Float[Array, ""]:
    student, teacher = (unit(gate.reshape(len(gate), -1)) for gate in (plain, jax.lax.stop_gradient(guided)))
    return nn.softplus(-student * teacher).mean()
