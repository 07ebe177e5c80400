import dataclasses

import numpy as np
import optax
import pytest

from fsljax import load_config
from fsljax.runs import stages
from fsljax.runs.inputs import Inputs
from fsljax.training.optimizers import make_optimizer, make_schedule


def recipe_of(stage, **changes):
    """The default one."""
    return dataclasses.replace(stages.recipe_of(Inputs(load_config("demo")), stage), **changes)


@pytest.mark.parametrize("epochs", [200, 10])
def test_milestones_scale_with_the_stage(epochs):
    schedule, fifth = make_schedule(recipe_of("head"), epochs * 100), epochs * 20
    assert [schedule(step) for step in (0, fifth - 1, fifth, 2 * fifth, 5 * fifth - 1)] == [1, 1, 0.5, 0.25, 0.0625]


def test_sgd_is_pytorchs_with_a_rate_for_the_backbone():
    optimizer = make_optimizer(recipe_of("joint"), 1000)
    params = {"backbone": np.float32(2), "head": np.float32(2)}
    state, expected, momentum = optimizer.init(params), np.array([2.0, 2.0]), 0
    for _ in range(3):
        updates, state = optimizer.update(dict.fromkeys(params, np.float32(1)), state, params)
        params = optax.apply_updates(params, updates)
        gradient = 1 + 5e-4 * expected
        momentum = 0.9 * momentum + gradient
        expected -= np.array([0.002, 0.02]) * (gradient + 0.9 * momentum)
    np.testing.assert_allclose([params["backbone"], params["head"]], expected, rtol=1e-6)


def test_the_cosine_schedule_falls_from_one_to_zero():
    recipe = recipe_of("head", schedule="cosine")
    assert [make_schedule(recipe, 300)(step) for step in (0, 100, 150, 300)] == pytest.approx([1, 0.75, 0.5, 0])


@pytest.mark.parametrize(("clip_norm", "factor"), [(0, 1), (5, 1), (100, 1), (1, 0.2)])
def test_gradients_are_clipped_by_their_joint_norm(clip_norm, factor):
    recipe, gradients = (
        recipe_of("head", clip_norm=clip_norm, weight_decay=0, learning_rate=1 / 1.9),
        {"head": np.float32([3, 0]), "attention": np.float32(4)},
    )
    optimizer = make_optimizer(recipe, 1000)
    updates, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    assert [updates["head"][0], updates["attention"]] == pytest.approx([-3 * factor, -4 * factor])


def test_sample_attention_and_am3s_mixing_learn_at_their_share_of_the_rate():
    gradients = {"head": {layer: {"bias": np.float32(1)} for layer in ("prior", "visual_key", "mixing")}}
    optimizer = make_optimizer(recipe_of("head"), 1000)
    updates = optimizer.update(gradients, optimizer.init(gradients), gradients)[0]["head"]
    assert [updates[layer]["bias"] / updates["prior"]["bias"] for layer in ("visual_key", "mixing")] == pytest.approx(
        [0.1, 1e-4]
    )
