"""SGD and Adam as PyTorch defines them, on schedules that scale with a stage's length."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How one stage trains. defaults.py explains the fields."""

    epochs: int
    steps_per_epoch: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    clip_norm: float
    schedule: str
    milestones: tuple[float, ...]
    decay: float
    backbone_learning_rate: float | None = None
    rate_shares: Mapping[str, float] = dataclasses.field(default_factory=dict)  # By the name of a head's layer.
    seed: int = 0
    feed: str = "auto"

    def rate_of(self, part: str, layer: str = "") -> float:
        if part == "backbone" and self.backbone_learning_rate is not None:
            return self.backbone_learning_rate
        return self.learning_rate * (self.rate_shares.get(layer, 1) if part == "head" else 1)


def make_schedule(recipe: Recipe, steps: int) -> optax.Schedule:
    """The learning rate's factor at each step."""
    if recipe.schedule == "cosine":
        return optax.cosine_decay_schedule(1.0, steps)
    boundaries, decay = jnp.array([max(1, round(share * steps)) for share in recipe.milestones]), recipe.decay
    return lambda step: decay ** (step >= boundaries).sum()


def make_optimizer(recipe: Recipe, steps: int) -> optax.GradientTransformation:
    def descend(updates: dict, _params: object) -> dict:
        def scale(path: tuple[jax.tree_util.DictKey, ...], update: jax.Array) -> jax.Array:
            return -recipe.rate_of(*(str(name.key) for name in path[:2])) * update

        return jax.tree.map_with_path(scale, updates)

    def clip(gradients: dict, _params: object) -> dict:  # Optax's own divides each value, which slows small models.
        norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradients)))
        return optax.tree.scale(recipe.clip_norm / jnp.maximum(norm, recipe.clip_norm), gradients)

    clipping = optax.stateless(clip) if recipe.clip_norm else optax.identity()
    return optax.chain(
        optax.chain(clipping, optax.add_decayed_weights(recipe.weight_decay)),  # L2, and not AdamW's decay.
        optax.trace(0.9, nesterov=True) if recipe.optimizer == "sgd" else optax.scale_by_adam(),
        optax.scale_by_schedule(make_schedule(recipe, steps)),
        optax.stateless(descend),
    )
