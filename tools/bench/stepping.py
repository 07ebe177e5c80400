"""A stage's steps, as a function to time."""

from collections.abc import Callable

import jax
import numpy as np

from fsljax.base import devices
from fsljax.models.variables import Variables
from fsljax.training.optimizers import make_optimizer
from fsljax.training.step import Stage, State, compile_steps


def first_epoch(stage: Stage, variables: Variables) -> Callable[[], float]:
    """Runs the stage's first epoch through its feed, and gives the mean loss."""
    optimizer, count, size = make_optimizer(stage.recipe, 20_000), stage.steps_per_epoch, stage.dispatch_size()
    run_steps, context = compile_steps(stage.loss, optimizer, stacked=False), devices.replicate(stage.context)
    start = devices.replicate(State(variables, optimizer.init(variables["params"])))
    rows, drawn = stage.draw(0)

    def run() -> float:
        state, losses, chunks = start, [], stage.feed.chunks(rows.reshape(-1, size, *rows.shape[1:]))
        for steps, chunk in zip(np.arange(count).reshape(-1, size), chunks, strict=True):
            part = jax.tree.map(lambda array, steps=steps: array[steps], drawn)
            state, totals, _ = run_steps(state, chunk, part, context, stage.recipe.seed, steps)
            losses.append(totals)
        return float(np.sum(jax.device_get(losses), axis=0)[0] / count)

    return run
