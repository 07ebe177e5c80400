import jax
import numpy as np
import pytest

from fsljax import InputError, Task, evaluate_features
from fsljax.models import gaussian_process
from fsljax.models.gaussian_process import fit, name_axes, normalised
from fsljax.models.heads.gp import GaussianProcess

WAY, VIEWS = 8, (24, 40)
RANDOM = np.random.RandomState(0)
CENTRES = RANDOM.standard_normal((WAY, 64))
NAMES = np.float32(CENTRES[:, 24:] + 0.5 * RANDOM.standard_normal((WAY, 40)))
QUERY_LABELS = np.arange(WAY).repeat(100)


def images(labels, seed=1, noise=2.0):
    """Like a real model's features, they share a large mean."""
    scatter = noise * np.random.RandomState(seed).standard_normal((len(labels), 64))
    return normalised(np.float32(12 + CENTRES[labels] + scatter), VIEWS)


def fitted(labels, given=None, names=None):
    axes = np.zeros((64, WAY), "f") if names is None else name_axes(names, VIEWS, beside_images=True) / 4
    support, query = images(labels), images(QUERY_LABELS, seed=2)
    result = fit(support, np.eye(WAY, dtype="f")[labels if given is None else given], support @ axes, VIEWS)
    return result, result.process.logits(query, query @ axes).argmax(1) == QUERY_LABELS


def test_it_is_the_textbook_process_and_its_held_out_values_are_those_of_refitting(monkeypatch):
    monkeypatch.setattr(gaussian_process, "_ROUNDS", 1)
    monkeypatch.setattr(gaussian_process, "_known", lambda counts: 0 * counts)
    labels = np.arange(WAY).repeat(3)
    support, query, given = images(labels), images(labels, seed=2), np.eye(WAY, dtype="f")[labels]
    result = fit(support, given, 0 * given, (64,))
    centred = [np.float64(rows - support.mean(0)) / support.var(0).sum() ** 0.5 for rows in (support, query)]

    def predict(rows, point):
        kernel, across = centred[0][rows] @ centred[0][rows].T + 1, centred[0][rows] @ point + 1
        weights = np.linalg.solve(kernel + 0.4 * np.eye(len(kernel)), across)
        return weights @ given[rows], point @ point + 1 - weights @ across

    mean, variance = predict(np.arange(24), centred[1][0])
    logits = result.process.logits(query, 0 * given)[0]
    scale = logits.max() / mean.max()
    np.testing.assert_allclose(logits, scale * mean, atol=0.01)
    assert result.process.novelty(query)[0] == pytest.approx(variance, rel=2e-3)
    mean, variance = predict(np.arange(1, 24), centred[0][0])
    np.testing.assert_allclose(result.held_out[0], scale * mean, atol=0.01)
    assert result.novelty[0] == pytest.approx(variance, rel=2e-3)


def test_good_names_help_and_wrong_ones_cost_nothing():
    labels = np.arange(WAY)
    (good, with_names), (wrong, with_wrong) = (fitted(labels, names=names) for names in (NAMES, np.roll(NAMES, 1, 0)))
    assert with_names.mean() > fitted(labels)[1].mean() + 0.15
    assert with_wrong.mean() > fitted(labels)[1].mean() - 0.02
    assert good.prior_helps > 0.9 and wrong.prior_helps < 0.4


def test_wrong_labels_are_found_and_do_less_harm(monkeypatch):
    labels = np.arange(WAY).repeat(20)
    given = np.where(np.arange(160) % 4, labels, (labels + np.random.RandomState(3).randint(1, WAY, 160)) % WAY)
    result, right = fitted(labels, given)
    assert (result.shares.argmax(1) == labels).mean() > 0.88
    monkeypatch.setattr(gaussian_process, "_ROUNDS", 1)
    assert right.mean() > fitted(labels, given)[1].mean() + 0.05


def test_a_huge_class_does_not_swallow_the_small_ones():
    even = fitted(np.arange(WAY).repeat(2))[1]
    uneven = fitted(np.arange(WAY).repeat([3000] + [2] * (WAY - 1)))[1]
    assert uneven[100:].mean() > even[100:].mean() - 0.1 and uneven[:100].mean() > even[:100].mean() - 0.1


def test_the_head_gives_in_jax_what_a_classifier_gets_in_numpy():
    labels = np.arange(WAY).repeat(3)
    support, query, axes = images(labels), images(labels, seed=2), name_axes(NAMES, VIEWS, beside_images=True)
    expected = fit(support, np.eye(WAY, dtype="f")[labels], support @ axes, VIEWS).process.logits(query, query @ axes)
    task = Task(support.reshape(WAY, 3, 64), query, np.ones((WAY, 3), bool), NAMES)
    logits = jax.jit(lambda task: GaussianProcess(VIEWS).apply({}, task, train=False).logits)(task)
    np.testing.assert_allclose(logits, expected, atol=0.02)


def test_episodes_by_name_alone():
    features = np.float32(CENTRES[QUERY_LABELS, 24:] + RANDOM.standard_normal((800, 40)))
    assert evaluate_features(features, QUERY_LABELS, head="gp", semantics=NAMES, shot=0, episodes=20).accuracy > 90
    with pytest.raises(InputError, match="of width 40 and not 7"):
        evaluate_features(features, QUERY_LABELS, head="gp", semantics=NAMES[:, :7], episodes=20)
