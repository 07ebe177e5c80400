"""SGD and Adam as PyTorch defines them, on schedules that scale with a stage's length."""

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

_SLOW = {"mixing": "mixing_share", "visual_key": "attention_share", "semantic_key": "attention_share"}


def make_schedule(recipe: ConfigDict, steps: int) -> optax.Schedule:
    """The learning rate's factor at each step."""
    if recipe.schedule == "cosine":
        return optax.cosine_decay_schedule(1.0, steps)
    boundaries, decay = jnp.array([max(1, round(share * steps)) for share in recipe.milestones]), recipe.decay
    return lambda step: decay ** (step >= boundaries).sum()


def make_optimizer(recipe: ConfigDict, steps: int) -> optax.GradientTransformation:
    rate, backbone_rate = recipe.learning_rate, recipe.get("backbone_learning_rate", recipe.learning_rate)

    def rate_of(path: tuple[jax.tree_util.DictKey, ...]) -> float:
        if path[0].key == "backbone":
            return backbone_rate
        return rate * recipe.get(_SLOW[path[1].key], 1) if path[1:] and path[1].key in _SLOW else rate

    def descend(updates: dict, _params: object) -> dict:
        return jax.tree.map_with_path(lambda path, update: -rate_of(path) * update, updates)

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
