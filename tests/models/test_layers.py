import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fsljax.models.layers import ConvNorm, DropBlock, convolve, like, summarise
from fsljax.models.pooling import max_pool


def built_in(maps, kernel):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(maps, kernel, (1, 1), "SAME", dimension_numbers=layout, precision="highest")


def normal(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("f")


def assert_trees_close(ours, reference):
    for mine, theirs in zip(jax.tree.leaves(ours), jax.tree.leaves(reference), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4 * np.abs(theirs).max() + 1e-5)


@pytest.mark.parametrize(
    "shape",
    [
        (3, 9, 7, 3, 8),
        (7, 84, 84, 3, 8),
        (23, 21, 21, 16, 24),
        (2, 42, 42, 160, 160),
        (3, 10, 10, 320, 640),
        (5, 32, 13, 16, 16),
        (1, 1, 1, 32, 4),
    ],
)
def test_convolution_matches_the_built_in_one_in_values_and_gradients(shape):
    *size, inputs, outputs = shape
    maps, kernel, cotangent = (
        normal(*size, inputs),
        normal(3, 3, inputs, outputs, seed=1),
        normal(*size, outputs, seed=2),
    )

    def results(function):
        value, pullback = jax.vjp(function, maps, kernel)
        return value, pullback(cotangent)

    assert_trees_close(jax.jit(lambda: results(lambda *inputs: convolve(*inputs).maps))(), results(built_in))


@pytest.mark.parametrize(("channels", "pool"), [(3, True), (3, False), (16, True), (16, False)])
@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("size", [9, 8])
def test_conv_norm_equals_its_three_plain_steps(channels, pool, train, size):
    maps, layer = normal(6, size, 10, channels) + 0.5, ConvNorm(8, bias=True, pool=pool)
    maps[:, :5, :5] = 1  # A flat region, in which the maxima tie.
    params = {name: normal(8, seed=seed) for seed, name in enumerate(["bias", "scale", "offset"])}
    params["kernel"] = normal(3, 3, channels, 8) / 5
    stats = {"mean": normal(8, seed=5), "variance": 1 + normal(8, seed=6) ** 2}
    assert (params["scale"] < 0).any()

    def plain(params):
        result = built_in(maps, params["kernel"]) + like(params["bias"], maps)
        mean, variance, updated = stats["mean"], stats["variance"], stats
        if train:
            mean, variance = result.mean((0, 1, 2)), result.var((0, 1, 2))
            measured = {"mean": mean, "variance": result.var((0, 1, 2), ddof=1)}
            updated = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, stats, measured)
        gain = params["scale"] / jnp.sqrt(variance + 1e-5)
        result = (result - like(mean, maps)) * like(gain, maps) + like(params["offset"], maps)
        window = (1, 2, 2, 1)
        return jax.lax.reduce_window(
            result, -jnp.inf, jax.lax.max, window, window, "VALID"
        ) if pool else result, updated

    def ours(params):
        result, updated = layer.apply(
            {"params": params, "batch_stats": stats}, maps, train=train, mutable="batch_stats"
        )
        return result, updated["batch_stats"]

    def results(function):
        value, pullback, updated = jax.vjp(function, params, has_aux=True)
        return value, updated, *pullback(normal(*value.shape, seed=9))

    expected = results(plain)
    if train:  # The norm cancels the bias, so all that the plain steps give it is rounding error.
        expected[2]["bias"] = np.zeros(8)
    assert_trees_close(jax.jit(lambda: results(ours))(), expected)


def test_pooled_thin_convolution_counts_no_padding_of_its_last_chunk():
    maps, kernel = normal(7, 40, 40, 3) + 1, normal(3, 3, 3, 8, seed=1)

    def results(function):
        value, pullback = jax.vjp(function, maps, kernel)
        return value, pullback(jax.tree.map(lambda part: normal(*part.shape, seed=2), value))

    expected = results(lambda *inputs: summarise(built_in(*inputs), "f", pool=True))
    assert_trees_close(jax.jit(lambda: results(lambda *inputs: convolve(*inputs, pool=True)))(), expected)


def test_the_first_of_equal_maxima_gets_the_whole_gradient():
    maps = jnp.array([[0.0, 2, 1, 1], [2, 2, 1, 1]]).reshape(1, 2, 4, 1)
    assert jax.grad(lambda maps: max_pool(maps).sum())(maps)[0, ..., 0].tolist() == [[0, 1, 1, 0], [0, 0, 0, 0]]


def test_max_pool_rounds_down():
    assert max_pool(jnp.arange(25.0).reshape(1, 5, 5, 1))[0, ..., 0].tolist() == [[6, 8], [16, 18]]


def test_drop_block_drops_squares_at_a_rising_rate_and_keeps_the_mean():
    def dropped(step):
        return np.array(
            DropBlock().apply({}, jnp.ones((64, 10, 10, 64)), step=step, rngs={"dropout": jax.random.key(0)})
        )

    assert (dropped(0) == 1).all()
    assert (dropped(20_000) == 0).mean() == pytest.approx(0.049, abs=0.006)
    late = dropped(90_000)
    assert (late == 0).mean() == pytest.approx(0.095, abs=0.008)
    assert late.mean() == pytest.approx(1, abs=1e-4)
    zeros = (late == 0).sum((1, 2))
    assert zeros[zeros > 0].min() == 25
