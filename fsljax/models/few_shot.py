"""A whole model: backbone, optional attention, pooling and head."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsljax.models.attention import Attended, Attention
from fsljax.models.backbones import Backbone, BlockBackbone, Images
from fsljax.models.cpu_convolution import Maps
from fsljax.models.heads.base import Head
from fsljax.models.layers import dense
from fsljax.models.task import Scores, Task
from fsljax.models.variables import Variables, without_backbone

POOLINGS: dict[str, Callable[[Maps], Array]] = {
    "none": lambda maps: maps,
    "max": lambda maps: maps.max((1, 2)),
    "mean": lambda maps: maps.mean((1, 2)),
    "flatten": lambda maps: maps.reshape(len(maps), -1),
}


class FewShotModel(nn.Module):
    """`embed` is all that needs no episode, and so can be cached; `classify` is the rest.

    Attributes:
        attention: none, or one module that follows the backbone.
        backbone_code, head_code: fingerprints of a user's code, which keep caches and compiled programs apart.
    """

    backbone: Backbone
    head: Head
    pooling: str = "mean"
    attention: tuple[Attention, ...] = ()
    flip_average: bool = False
    backbone_code: str = ""
    head_code: str = ""

    has_fixed_features: ClassVar[bool] = True
    growth: ClassVar[int] = 1  # The memory that `classify` takes, over that of its items.

    @nn.nowrap
    def embedder(self) -> "FewShotModel | None":
        """The simplest model with the same `embed`, so that heads share compiled code and caches."""
        pooling = "none" if self.attention or self.head.takes_maps else self.pooling
        return FewShotModel(self.backbone, Head(), pooling, (), self.flip_average, self.backbone_code)

    @nn.nowrap
    def for_classifying(self, variables: Variables) -> Variables:
        return without_backbone(variables)

    def __call__(self, task: Task, *, train: bool, step: Array | int = 0) -> Scores:
        return self.classify(self.embed_task(task, train=train, step=step), train=train, step=step)

    def embed_task(self, task: Task, *, train: bool, step: Array | int = 0) -> Task:
        embed = functools.partial(self.embed, train=train, step=step)
        # ASL and AGAM normalise support and queries as two batches; the other methods as one.
        return task.map_apart(embed) if self.attention else task.map_together(embed)

    def embed(self, images: Array, *, train: bool = False, step: Array | int = 0) -> Array:
        pool = POOLINGS["none"] if self.attention else self._pool
        features = pool(self.backbone.maps(images, train=train, step=step))
        if train or not self.flip_average:
            return features
        return (features + pool(self.backbone.maps(images[:, :, ::-1], train=False)[:, :, ::-1])) / 2

    def classify(self, task: Task, *, train: bool = False, step: Array | int = 0) -> Scores:
        if not self.attention:
            return self.head(task, train=train)
        attended = self.attend(task, train=train, step=step)
        scores = self.compare(attended.task, train=train)
        return scores._replace(extra_loss=scores.extra_loss + attended.loss, query_attributes=attended.query_attributes)

    def class_terms(self, semantics: Float[Array, "classes semantic"], embedded: Array) -> Any:
        """The head's terms for these classes. `embedded` are any items, and give the width."""
        items = self._pool(embedded) if self.attention else embedded
        return self.head.class_terms(semantics, items.shape[-1], train=False)

    def attend(self, task: Task, *, train: bool = False, step: Array | int = 0) -> Attended:
        return self.attention[0](task, train=train)

    def compare(self, task: Task, *, train: bool = False) -> Scores:
        """From the last feature maps to logits."""
        return self.head(task.map_apart(self._pool), train=train)

    @nn.nowrap
    def _pool(self, maps: Maps) -> Array:
        return maps if self.head.takes_maps else POOLINGS[self.pooling](maps)


class InterleavedModel(FewShotModel):
    """Attention follows each block of the backbone. Features then depend on the episode, and its items are images."""

    backbone: BlockBackbone
    has_fixed_features: ClassVar[bool] = False
    growth: ClassVar[int] = 100

    @nn.nowrap
    def embedder(self) -> None:
        return None

    @nn.nowrap
    def for_classifying(self, variables: Variables) -> Variables:
        return variables

    def embed(self, images: Array, *, train: bool = False, step: Array | int = 0) -> Array:
        return images

    def class_terms(self, semantics: Float[Array, "classes semantic"], embedded: Array) -> None:
        """They would save nothing beside the cost of the images."""

    def attend(self, task: Task, *, train: bool = False, step: Array | int = 0) -> Attended:
        def through(block: nn.Module, maps: Maps) -> Array:
            return block(maps.astype(self.backbone.dtype), train=train, step=step).astype(jnp.float32)

        task, losses = task.map_apart(self.backbone.pixels), []
        for block, attention in zip(self.backbone.block, self.attention, strict=True):
            task, loss, predicted = attention(task.map_apart(functools.partial(through, block)), train=train)
            losses.append(loss)
        return Attended(task, sum(losses) / len(losses), predicted)


class PretrainingModel(nn.Module):
    """The backbone under a linear classifier of the training classes."""

    backbone: Backbone
    pooling: str
    classes: int

    @nn.compact
    def __call__(self, images: Images, *, train: bool, step: Array | int = 0) -> Float[Array, "n classes"]:
        features = POOLINGS[self.pooling](self.backbone.maps(images, train=train, step=step))
        return dense(features, self.classes, "classifier")
