import functools

import jax
import numpy as np
import pytest

from fsljax import default_config
from fsljax.config.building import build_model
from fsljax.config.catalog import HEADS
from fsljax.config.loading import with_overrides
from fsljax.models.attention import Agam
from fsljax.models.heads.base import FittedHead
from fsljax.models.heads.feat import Feat, SetAttention
from fsljax.models.heads.matching import Matching
from fsljax.models.heads.relation import Relation
from fsljax.models.heads.semantic import SemanticHead
from fsljax.models.layers import ConvNorm
from fsljax.models.task import Task

MODELS = [
    *({"model.head": head} for head in sorted(HEADS) if not HEADS[head].from_user and head != "gp"),
    {"model.head": "gp", "model.widths": (8, 7)},  # As wide as the class vectors.
    {"model.attention": "asl"},
    {"model.attention": "agam", "model.head": "proto"},
    {"model.attention": "asl", "model.head": "relation", "asl.every_block": True},
]


def random_task(way=3, shot=4, item=(16, 16, 3), scale=255):
    random = np.random.RandomState(0)
    support, query, semantics = (
        random.rand(way, shot, *item) * scale,
        random.rand(2 * way, *item) * scale,
        random.rand(way, 7),
    )
    task = Task(support, query, np.ones((way, shot), bool), semantics, semantics[:, None].repeat(shot, 1))
    return jax.tree.map(jax.numpy.asarray, task._replace(query_labels=np.arange(way).repeat(2)))


@pytest.mark.parametrize("overrides", MODELS, ids=str)
def test_logits_depend_on_no_masked_shot_and_on_other_queries_only_if_so_declared(overrides):
    small = {"model.backbone": "conv4", "model.widths": (8, 8), "model.precision": "float32"}
    model, task = build_model(with_overrides(default_config(), small | overrides)), random_task()
    variables = jax.jit(functools.partial(model.init, train=False))(jax.random.key(0), task)
    if isinstance(model.head, FittedHead):
        base = np.random.RandomState(1).rand(60, 8), np.arange(6).repeat(10), np.random.RandomState(2).rand(6, 7)
        variables["fitted"] = {"head": model.head.fit(*base, score=lambda fitted: 0)[0]}
    logits = jax.jit(lambda task: model.apply(variables, task, train=False).logits)
    reference = logits(task)
    assert np.ptp(reference[0]) > 0

    others_changed = logits(task._replace(query=task.query.at[1:].set(255 - task.query[1:] / 3)))
    assert np.allclose(others_changed[0], reference[0], rtol=1e-6, atol=0) != model.head.is_transductive
    assert not np.array_equal(others_changed[1], reference[1])

    mask = task.mask.at[:, 2:].set(False)
    padded = logits(task._replace(mask=mask, support=task.support.at[:, 2:].set(0)))
    short = task._replace(
        support=task.support[:, :2], mask=mask[:, :2], support_attributes=task.support_attributes[:, :2]
    )
    np.testing.assert_allclose(padded, logits(short), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [{"model.head": "am3"}, {"model.head": "combined"}, {"model.attention": "asl", "model.pooling": "flatten"}],
    ids=str,
)
def test_class_terms_computed_ahead_give_the_same_logits(overrides):
    small = {"model.backbone": "conv4", "model.widths": (8, 8)}
    model, task = build_model(with_overrides(default_config(), small | overrides)), random_task()
    variables = jax.jit(functools.partial(model.init, train=False))(jax.random.key(0), task)

    @jax.jit
    def logits(semantics):
        embedded = task.map_apart(functools.partial(model.apply, variables, method="embed"))
        if semantics is not None:
            embedded = embedded._replace(
                class_terms=model.apply(variables, semantics, embedded.query, method="class_terms")
            )
        return model.apply(variables, embedded, method="classify").logits

    np.testing.assert_allclose(logits(task.semantics), logits(None), rtol=1e-6)
    assert not np.allclose(logits(task.semantics[::-1]), logits(None))


def test_prototypical_network_on_known_values():
    task = Task(np.array([[[0.0, 0], [2, 0]], [[0, 3], [0, 5]]]), np.array([[1.0, 2]]), np.ones((2, 2), bool))
    assert SemanticHead(temperature=2).apply({}, task, train=False).logits.tolist() == [[-2, -2.5]]


def test_am3_mixes_by_its_predicted_alpha():
    head, task = SemanticHead(prior="learned", temperature=1), jax.device_get(random_task(item=(5,), scale=1))
    params = jax.device_get(head.init(jax.random.key(0), task, train=False)["params"])

    def two_layers(inputs, layers):
        hidden = np.maximum(inputs @ layers["hidden"]["kernel"] + layers["hidden"]["bias"], 0)
        return hidden @ layers["output"]["kernel"] + layers["output"]["bias"]

    prior = two_layers(task.semantics, params["prior"])
    alpha = 1 / (1 + np.exp(-two_layers(prior, params["mixing"])))
    expected = -((task.query[:, None] - alpha * task.support.mean(1) - (1 - alpha) * prior) ** 2).sum(-1)
    np.testing.assert_allclose(head.apply({"params": params}, task, train=False).logits, expected, atol=1e-5)


def test_matching_sums_a_softmax_of_cosines_by_class():
    task = Task(np.array([[[2.0, 0], [0, 3]], [[-1, 0], [5, 0]]]), np.array([[4.0, 0]]), np.ones((2, 2), bool))
    sums = np.array([np.e + 1, 1 / np.e + np.e])
    np.testing.assert_allclose(
        jax.nn.softmax(Matching().apply({}, task, train=False).logits[0]), sums / sums.sum(), 1e-6
    )


@pytest.mark.parametrize("train", [False, True])
def test_relation_scores_concatenated_pairs(train):
    head, task = Relation(width=4), random_task(item=(4, 4, 3), scale=1)
    variables = jax.jit(functools.partial(head.init, train=False))(jax.random.key(0), task)

    def plainly(variables):
        maps = np.array(
            [np.dstack([mean, query]) for query in np.array(task.query) for mean in np.mean(np.array(task.support), 1)]
        )
        for name in ("conv1", "conv2"):
            own = {kind: layers[name] for kind, layers in variables.items()}
            maps = jax.nn.relu(ConvNorm(4, bias=True, pool=True).apply(own, maps, train=train, mutable=True)[0])
        hidden, output = (variables["params"][name] for name in ("hidden", "output"))
        return (
            jax.nn.relu(maps[:, 0, 0] @ hidden["kernel"] + hidden["bias"][None]) @ output["kernel"]
            + output["bias"][None]
        )

    logits = jax.jit(lambda variables: head.apply(variables, task, train=train, mutable=True)[0].logits)(variables)
    assert np.ptp(logits) > 1e-4
    np.testing.assert_allclose(logits.ravel(), jax.jit(plainly)(variables).ravel(), atol=1e-5)


def test_relation_loss_is_the_squared_error_of_sigmoids():
    assert Relation().loss(np.array([[0.0, 50]]), np.array([0])) == pytest.approx((0.25 + 1) / 2)


def test_feat_regulariser_classifies_plain_items_against_transformed_centres(monkeypatch):
    head, task = Feat(balance=0.5, balance_temperature=4), random_task(item=(5,), scale=3)
    variables = head.init(jax.random.key(0), task, train=False)
    monkeypatch.setattr("flax.linen.Dropout.__call__", lambda self, inputs: inputs)
    members = np.concatenate([task.support, task.query.reshape(3, 2, 5)], 1)
    centres = SetAttention().apply({"params": variables["params"]["adapt"]}, members, train=False).mean(1)
    log_probabilities = jax.nn.log_softmax(-((members[:, :, None] - centres[None, None]) ** 2).sum(-1) / 4)
    expected = -0.5 * np.mean([log_probabilities[label, :, label] for label in range(3)])
    assert head.apply(variables, task, train=True).extra_loss == pytest.approx(expected, rel=1e-4)


def test_agam_alignment_teaches_the_plain_gates_and_not_the_guided_spatial_one():
    task = random_task(item=(5, 5, 16), scale=1)
    variables = Agam().init(jax.random.key(0), task, train=False)
    loss, gradients = jax.value_and_grad(lambda variables: Agam().apply(variables, task, train=True).loss)(variables)
    gates = Agam().apply(variables, task, train=True, capture_intermediates=True)[1]["intermediates"]

    def misalignment(kind):
        plain, guided = (gates[name]["__call__"][-1].reshape(12, -1) for name in (f"plain_{kind}_gate", f"{kind}_gate"))
        product = plain * guided / np.linalg.norm(plain, axis=1)[:, None] / np.linalg.norm(guided, axis=1)[:, None]
        return np.log1p(np.exp(-product)).mean()

    assert loss == pytest.approx(misalignment("channel") + 0.1 * misalignment("spatial"), rel=1e-5)
    moved = {name for name, part in gradients["params"].items() if any(leaf.any() for leaf in jax.tree.leaves(part))}
    assert moved == {"plain_channel_gate", "plain_spatial_gate", "channel_gate"}
