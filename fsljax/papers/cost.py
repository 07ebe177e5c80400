"""What a model costs: its head's parameters, and the time of one episode."""

import functools
import time

import jax
import numpy as np

from fsljax.data.episodes import EpisodeShape
from fsljax.models.few_shot import FewShotModel
from fsljax.models.task import Task

_SEMANTIC_WIDTH = 300  # GloVe's.
_SECONDS = 2


def _random_task(shape: EpisodeShape, image_size: int) -> Task:
    random, image = np.random.default_rng(0), (image_size, image_size, 3)
    support = random.integers(256, size=(shape.way, shape.shot, *image), dtype=np.uint8)
    query = random.integers(256, size=(shape.way * shape.query, *image), dtype=np.uint8)
    semantics = random.standard_normal((shape.way, _SEMANTIC_WIDTH), np.float32)
    attributes = np.repeat(semantics[:, None], shape.shot, axis=1)
    return Task(*jax.device_put((support, query, np.ones((shape.way, shape.shot), bool), semantics, attributes)))


def head_parameters(model: FewShotModel, shape: EpisodeShape, image_size: int) -> int:
    shapes = jax.eval_shape(
        functools.partial(model.init, train=False), jax.random.key(0), _random_task(shape, image_size)
    )
    return sum(leaf.size for leaf in jax.tree.leaves(shapes["params"].get("head", {})))


def latency_ms(model: FewShotModel, shape: EpisodeShape, image_size: int, *, head_only: bool) -> float:
    """The median time of one compiled forward pass, from pixels on the device or from their features."""
    task = _random_task(shape, image_size)
    variables = jax.jit(functools.partial(model.init, train=False))(jax.random.key(0), task)
    if head_only:
        task = task.map_together(functools.partial(jax.jit(functools.partial(model.apply, method="embed")), variables))
    forward = jax.jit(functools.partial(model.apply, train=False, method="classify" if head_only else "__call__"))
    jax.block_until_ready(forward(variables, task))
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        started = time.perf_counter()
        jax.block_until_ready(forward(variables, task))
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
