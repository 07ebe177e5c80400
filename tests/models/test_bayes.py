"""The Bayesian head on synthetic features whose class centres follow from their semantics."""

import jax
import numpy as np
import pytest
import scipy.stats

from fsljax import InputError, evaluate_run, run_experiment
from fsljax.models.heads import bayes
from fsljax.models.heads.bayes import Bayes
from fsljax.models.heads.bayes_fit import Fitted
from fsljax.models.heads.robust import Robust
from fsljax.models.heads.semantic import SemanticHead
from fsljax.models.task import Task
from tests.helpers import UNTRAINED, assert_same_weights, tiny_config

RANDOM = np.random.RandomState(0)
SEMANTICS = RANDOM.standard_normal((140, 6)).astype("f")
CENTRES = SEMANTICS @ RANDOM.standard_normal((6, 70)) * 0.15 + 0.15 * RANDOM.standard_normal((140, 70))
FEATURES = (CENTRES[:, None] + RANDOM.standard_normal((140, 30, 70))).astype("f")  # Negative too, and over 64 wide.
LABELS = np.arange(5).repeat(10)


def fitted(head):
    training = FEATURES[:40].reshape(-1, 70), np.arange(40).repeat(30), SEMANTICS[:40] if head.semantics else None
    return {"fitted": head.fit(*training, score=lambda _: 0)[0]}


def scores(head, shot, spoil=lambda support: support):
    """On 20 episodes of unseen classes."""
    episodes = FEATURES[40:].reshape(20, 5, 30, 70)
    support, query = spoil(episodes[:, :, :shot].copy()), episodes[:, :, 20:].reshape(20, 50, 70)
    task = Task(support, query, np.ones((20, 5, shot), bool), SEMANTICS[40:].reshape(20, 5, 6))
    variables = fitted(head) if isinstance(head, Bayes) else {}
    return jax.jit(jax.vmap(lambda task: head.apply(variables, task, train=False)))(task)


def accuracy(*arguments):
    return (scores(*arguments).logits.argmax(-1) == LABELS[None]).mean()


def swapped(support):
    support[:, :, :2] = np.roll(support[:, :, :2], 1, axis=1)
    return support


def test_without_its_extras_it_is_the_textbook_gaussian_posterior():
    head = Bayes(neighbours=False, covariances=False, rounds=0)
    fit, logits = Fitted(**fitted(head)["fitted"]), scores(head, 3).logits[0]
    points = (FEATURES[40:45] / np.linalg.norm(FEATURES[40:45], axis=-1, keepdims=True) - fit.centre) @ fit.axes.T
    prior = np.array(bayes._kinship(fit, SEMANTICS[40:45], 5)) @ fit.regression.T
    variance = 1 / (1 / fit.spread + 3)
    mean = variance * (prior / fit.spread + points[:, :3].sum(1))
    expected = scipy.stats.norm.logpdf(points[:, 20:].reshape(50, 1, 70), mean, np.sqrt(1 + variance)).sum(-1)
    np.testing.assert_allclose(jax.nn.log_softmax(logits), jax.nn.log_softmax(expected), atol=1e-3)


def test_names_help_and_suffice():
    assert accuracy(Bayes(), 0) > 0.7
    assert accuracy(Bayes(), 1) > accuracy(Bayes(semantics=False), 1) + 0.1


def test_wrong_labels_and_outliers_lose_their_weight():
    def with_strangers(support):
        support[:, :, :2] = np.roll(support[:, :, :2], 1, axis=0)
        return support

    for spoil in (swapped, with_strangers):
        attention = scores(Bayes(), 5, spoil).attention
        assert attention[..., :2].mean() < 0.6 * attention[..., 2:].mean()
    assert accuracy(Bayes(), 5, swapped) > accuracy(Bayes(rounds=0), 5, swapped) > accuracy(SemanticHead(), 5, swapped)


@pytest.mark.parametrize("kind", ["median", "similarity"])
def test_robust_prototypes_discount_a_stray_shot(kind):
    support = np.array([[[0.0], [1], [1], [1], [47]]])  # Their mean is 10.
    logit = (
        Robust(kind, temperature=1)
        .apply({}, Task(support, np.zeros((1, 1)), np.ones((1, 5), bool)), train=False)
        .logits
    )
    distances = (support[0] - support[0].T) ** 2
    weights = np.array(jax.nn.softmax(-2 * distances.mean(1) / distances.mean()))
    expected = 1.0 if kind == "median" else weights @ support[0, :, 0]
    assert np.sqrt(-logit[0, 0]) == pytest.approx(expected, rel=1e-4) and expected < 2


def test_one_fit_serves_every_shot_and_noise(tmp_path, tiny_run):
    base = UNTRAINED | {"model.head": "bayes", "head.epochs": 1, "model.init": tiny_run / "pretrain"}
    results = run_experiment(tiny_config(base), tmp_path / "a")
    run_experiment(tiny_config(base | {"episode.shot": 5, "episode.way": 10, "noise.kind": "paired"}), tmp_path / "b")
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    assert evaluate_run(tmp_path / "a")["test"] == results["test"]
    assert evaluate_run(tmp_path / "a", {"episode.shot": 0})["test"]["accuracy"] > 30
    with pytest.raises(InputError, match="fitted in the head stage"):
        run_experiment(tiny_config(base | {"head.epochs": 0}), tmp_path / "c")
