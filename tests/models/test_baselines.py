"""The baselines by their defining properties. tests/test_peer_heads.py compares them with other libraries."""

import functools

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats

from fsljax import load_config
from fsljax.config.building import build_model
from fsljax.config.catalog import HEADS
from fsljax.models.heads.bayes_transductive import TransductiveBayes
from fsljax.models.heads.tuned import coordinate_search
from fsljax.models.task import Task
from tests.models.test_bayes import FEATURES
from tests.models.test_bayes import fitted as fitted_on_synthetic
from tests.test_parity import read_case

RANDOM = np.random.RandomState(0)
CENTRES = RANDOM.standard_normal((3, 1, 10))
SUPPORT, QUERY = ((0.7 * CENTRES + RANDOM.standard_normal((3, count, 10)) + 1).astype("f") for count in (4, 6))
TASK = Task(SUPPORT, QUERY.reshape(-1, 10), np.ones((3, 4), bool))
TARGETS = np.eye(3).repeat(4, axis=0)


def head_of(name, **settings):
    own = {f"{name}.{key}": value for key, value in settings.items()}
    return build_model(load_config("demo", {"model.head": name, **own})).head


def logits_of(head, task=TASK, variables=None):
    return np.array(jax.jit(functools.partial(head.apply, train=False))(variables or {}, task).logits)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_the_transductive_heads_say_so():
    declared = {name for name in HEADS if not HEADS[name].from_user and head_of(name).is_transductive}
    assert declared == {"bdcspn", "laplacianshot", "tim", "ptmap", "bayes_transductive"}


@pytest.mark.parametrize("name", ["frn", "ridge"])
def test_against_the_authors_code(name):
    for case in read_case(f"{name}-head")["cases"]:
        inputs, shot = (
            np.abs(np.random.RandomState(1000).standard_normal(case["input_shape"])).astype("f"),
            case["shot"],
        )
        task = Task(inputs[:, :shot], inputs[:, shot:].reshape(-1, *inputs.shape[2:]), np.ones((3, shot), bool))
        params = {f"log_{key}": np.log(np.float32(value)) for key, value in case["factors"].items()}
        logits = logits_of(head_of(name, **case["settings"]), task, {"params": params})
        expected = np.array(case["log_probabilities"])
        assert np.ptp(expected) > 0.02
        np.testing.assert_allclose(scipy.special.log_softmax(logits, 1), expected, atol=1e-4 * np.abs(expected).max())


def test_simpleshot_centres_on_the_training_mean():
    head, training = head_of("simpleshot"), RANDOM.rand(50, 10).astype("f")
    fitted, _ = head.fit(training, np.zeros(50, int), None, score=lambda _: 0)
    support, query = unit(SUPPORT - training.mean(0)), unit(TASK.query - training.mean(0))
    expected = -((query[:, None] - support.mean(1)) ** 2).sum(-1)
    np.testing.assert_allclose(logits_of(head, TASK, {"fitted": fitted}), expected, atol=1e-5)


@pytest.mark.parametrize("c", [1.0, 30.0])
def test_logistic_regression_reaches_the_minimum(c):
    def log_chances(rows, flat):
        return scipy.special.log_softmax(unit(rows) @ flat[3:].reshape(10, 3) + flat[:3], 1)

    def cost(flat):
        return flat[3:] @ flat[3:] / 2 - c * (TARGETS * log_chances(TASK.flat_support, flat)).sum()

    expected = np.exp(log_chances(TASK.query, scipy.optimize.minimize(cost, np.zeros(33)).x))
    np.testing.assert_allclose(scipy.special.softmax(logits_of(head_of("logistic", c=c)), 1), expected, atol=2e-3)


def test_anil_descends_on_a_linear_classifier():
    support, query = (np.pad(rows, ((0, 0), (0, 1)), constant_values=1) for rows in (TASK.flat_support, TASK.query))
    weights = np.zeros((11, 3))
    for _ in range(5):
        weights -= 0.1 * support.T @ (scipy.special.softmax(support @ weights, 1) - TARGETS) / 12
    logits = logits_of(head_of("anil"), TASK, {"params": {"log_rate": np.log(np.float32(10))}})
    np.testing.assert_allclose(logits, query @ weights, atol=1e-5)


def test_finetuning_lowers_the_loss_on_the_shots():
    def loss(steps):
        logits = logits_of(
            head_of("finetune", steps=steps, scale=10, learning_rate=1e-2), TASK._replace(query=TASK.flat_support)
        )
        return -(TARGETS * scipy.special.log_softmax(logits, 1)).sum()

    assert loss(100) < loss(0) / 2


@pytest.mark.parametrize(("name", "settings"), [("ptmap", {}), ("tim", {"learning_rate": 0.03, "balance": 30})])
def test_balancing_heads_share_out_queries_of_one_class(name, settings):
    one_class = TASK._replace(query=(0.7 * CENTRES[0] + RANDOM.standard_normal((30, 10)) + 1).astype("f"))
    assert (logits_of(head_of("simpleshot"), one_class).argmax(1) == 0).mean() > 0.6
    shares = scipy.special.softmax(logits_of(head_of(name, **settings), one_class), 1).mean(0)
    np.testing.assert_allclose(shares, 1 / 3, atol=1e-3 if name == "ptmap" else 0.05)


def test_rectified_prototypes_and_their_neighbours_votes():
    support, query = unit(SUPPORT), unit(TASK.query)
    shifted = query + support.mean((0, 1)) - query.mean(0)
    guesses, prototypes = (unit(shifted) @ unit(support.mean(1)).T).argmax(1), []
    for label, shots in enumerate(support):
        members = np.vstack([shots, shifted[guesses == label]])
        prototypes.append(scipy.special.softmax(3 * unit(members) @ unit(shots.mean(0))) @ members)
    np.testing.assert_allclose(logits_of(head_of("bdcspn", sharpness=3)), query @ unit(prototypes).T, atol=1e-5)

    nearness, neighbours = -((query[:, None] - prototypes) ** 2).sum(-1), np.argsort(-query @ query.T)[:, 1:3]
    expected = nearness + 0.7 * scipy.special.softmax(nearness, 1)[neighbours].sum(1)
    np.testing.assert_allclose(logits_of(head_of("laplacianshot", sharpness=3, steps=1)), expected, atol=1e-5)


def test_the_transductive_bayesian_head_judges_each_query_by_the_others():
    head = TransductiveBayes(semantics=False, neighbours=False, covariances=False, rounds=0, cautious=False)
    fitted = fitted_on_synthetic(head)["fitted"] | {"query_rounds": np.array(1, "f")}
    task = Task(FEATURES[40:43, :2], FEATURES[40:43, 2:6].reshape(12, -1), np.ones((3, 2), bool))
    support, query = ((unit(rows) - fitted["centre"]) @ fitted["axes"].T for rows in task[:2])

    def log_density(point, total, count):
        variance = 1 / (1 / fitted["spread"] + count[:, None])
        return fitted["query_tempering"] * scipy.stats.norm.logpdf(point, variance * total, (1 + variance) ** 0.5).sum(
            1
        )

    shares = scipy.special.softmax([log_density(point, support.sum(1), np.full(3, 2)) for point in query], 1)
    for index, logits in enumerate(logits_of(head, task, {"fitted": fitted})):
        others, points, weight = np.delete(shares, index, 0), np.delete(query, index, 0), fitted["query_weight"]
        expected = log_density(query[index], support.sum(1) + weight * others.T @ points, 2 + weight * others.sum(0))
        expected += np.log(others.sum(0) + 4 * fitted["concentration"])
        np.testing.assert_allclose(logits - logits[0], expected - expected[0], atol=1e-3)


def test_a_search_keeps_only_what_scores_better():
    found = coordinate_search(
        {"a": (1, 2, 3), "b": (5, 6), "c": (7, 8)}, lambda tried: tried["b"] - abs(tried["a"] - 2)
    )
    assert found == {"a": 2, "b": 6, "c": 7}
