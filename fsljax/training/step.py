"""A stage's description, and the compiled program that runs many of its steps a dispatch."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fsljax.base import devices
from fsljax.data.feeds import Chunk, Feed
from fsljax.models.variables import Variables, is_large
from fsljax.training.optimizers import Recipe

Prepare = Callable[[PRNGKeyArray, Array, Array], Array]  # (key, items, aspects) to what the model takes.


class Batch(NamedTuple):
    """What one step's loss sees."""

    take: Callable[[Array], Array]  # Positions to items.
    positions: Int[Array, "*items"]
    drawn: Any  # This step's part of what `Stage.draw` gave.
    context: Any
    key: PRNGKeyArray
    step: Int[Array, ""]


class Loss(NamedTuple):
    value: Float[Array, ""]
    accuracy: Float[Array, ""]
    batch_stats: Variables


@dataclasses.dataclass(frozen=True)
class Stage:
    """All that differs between pretraining, the head stage and the joint stage."""

    name: str
    recipe: Recipe
    steps_per_dispatch: int  # At most.
    feed: Feed
    draw: Callable[[int], tuple[np.ndarray, Any]]  # An epoch's rows and the rest of its data, step by step.
    context: Any  # Arrays that every step needs.
    loss: Callable[[Variables, Batch], Loss]
    validate: Callable[[Variables], float]

    @property
    def steps_per_epoch(self) -> int:
        return self.recipe.steps_per_epoch

    def dispatch_size(self, steps_done: int = 0) -> int:
        """The most steps that divide both an epoch and the rest of this one. Equal dispatches need one program."""
        whole = math.gcd(steps_done, self.steps_per_epoch)
        return max(size for size in range(1, self.steps_per_dispatch + 1) if whole % size == 0)


class State(NamedTuple):
    variables: Variables
    optimizer: optax.OptState


def compile_steps(
    loss: Callable[[Variables, Batch], Loss], optimizer: optax.GradientTransformation, *, stacked: bool
) -> Callable[..., tuple[State, Float[Array, "*candidates 2"], Array]]:
    """The function from a state to the next, the summed loss and accuracy, and whether all stayed finite.

    With `stacked`, the state has a first axis of candidates, which train on the same batches.
    """

    def update(state: State, batch: Batch) -> tuple[State, Array]:
        def objective(params: Variables) -> tuple[Array, Loss]:
            result = loss({**state.variables, "params": params}, batch)
            return result.value, result

        params = state.variables["params"]
        gradients, result = jax.grad(objective, has_aux=True)(params)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
        variables = {**state.variables, "params": optax.apply_updates(params, updates)}
        if result.batch_stats:
            variables["batch_stats"] = result.batch_stats
        return State(variables, optimizer_state), jnp.stack([result.value, result.accuracy])

    def run(
        state: State, chunk: Chunk, drawn: Any, context: Any, seed: Array, steps: Array
    ) -> tuple[State, Array, Array]:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), steps)

        def one_step(state: State, inputs: tuple[Any, ...]) -> tuple[State, Array]:
            positions, drawn, key, step = inputs
            batch = Batch(chunk.take, positions, drawn, context, key, step)
            return jax.vmap(lambda one: update(one, batch))(state) if stacked else update(state, batch)

        state, metrics = jax.lax.scan(one_step, state, (chunk.positions, drawn, keys, steps))
        finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((metrics, state.variables))]
        return state, metrics.sum(0), jnp.stack(finite).all()

    return devices.jit(run)


def apply_in_training(
    model: nn.Module, variables: Variables, inputs: Any, key: PRNGKeyArray, step: Array, method: str = "__call__"
) -> tuple[Any, Variables]:
    outputs, updated = model.apply(
        variables, inputs, train=True, step=step, rngs={"dropout": key}, mutable=["batch_stats"], method=method
    )
    return outputs, updated.get("batch_stats", {})


def image_steps_per_dispatch(variables: Variables) -> int:
    """Enough to hide the cost of a dispatch, and few enough to answer a signal within seconds."""
    return 25 if not devices.on_cpu() else 2 if is_large(variables) else 20


def accuracy_of(logits: Array, labels: Int[Array, " n"]) -> Array:
    return (logits.argmax(-1) == labels).mean()
