"""Our models against the outputs of the authors' own, through the weight importer."""

import functools
import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest

from fsljax import load_config
from fsljax.config.building import build_model
from fsljax.data.episodes import EpisodeShape
from fsljax.formats import authors
from fsljax.models import cpu_convolution, layers
from fsljax.models.task import Task
from fsljax.models.variables import flat, nested
from fsljax.papers.cost import head_parameters
from fsljax.runs.initial import read_initial
from tests.pth_writer import write_pth


def draw_weights(case):
    def draw(index, name, shape):
        random = np.random.RandomState(index)
        if len(shape) > 1:
            return random.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
        if name.endswith(("weight", "running_var")):
            return random.uniform(0.5, 1.5, shape)
        return 0.1 * random.standard_normal(shape)

    return {name: draw(index, name, shape).astype("f") for index, (name, shape) in enumerate(case["weights"])}


def read_case(name):
    return json.loads((Path(__file__).parent / "parity" / f"{name}.json").read_text())


@pytest.fixture
def load(tmp_path):
    def load(name, experiment, overrides):
        case, model = read_case(name), build_model(load_config(experiment, {"model.precision": "float32", **overrides}))
        imported = read_initial(write_pth(tmp_path / "w.pth", draw_weights(case)), model.backbone)
        if "alpha" in case:
            imported["constants/head/alpha"] = np.float32(case["alpha"])
        inputs = np.random.RandomState(1000).standard_normal(case["input_shape"]).astype("f")
        if inputs.ndim > 3:  # The cases' images count as standardised already.
            inputs = (inputs * model.backbone.pixel_std + model.backbone.pixel_mean).astype("f")
        return case, model, nested(imported), inputs

    return load


def task_of(case, inputs):
    way, shot, query = len(inputs), case["shot"], inputs.shape[1] - case["shot"]
    semantics = np.random.RandomState(1001).uniform(0, 1, case.get("semantics_shape", (way, 1))).astype("f")
    items = inputs[:, :shot], inputs[:, shot:].reshape(-1, *inputs.shape[2:])
    training = np.arange(way).repeat(query), semantics.repeat(query, 0)
    return Task(*items, np.ones((way, shot), bool), semantics, semantics[:, None].repeat(shot, 1), *training)


def assert_close(ours, reference):
    assert np.shape(ours) == np.shape(reference)
    assert np.abs(ours - np.array(reference)).max() <= 1e-4 * np.abs(reference).max()


def assert_loss_and_gradients(case, prefix, model, variables, task, **options):
    def loss(params):
        scores, _ = model.apply({**variables, "params": params}, task, mutable=["batch_stats"], **options)
        return model.head.loss(scores.logits, task.query_labels) + scores.extra_loss

    value, gradients = jax.jit(jax.value_and_grad(loss))(variables["params"])
    assert_close(value, case[f"{prefix}loss"])
    gradients, tensors = flat({"params": gradients}), draw_weights(case)
    assert len(gradients) == len(case[f"{prefix}grad_norms"])
    for name, reference in case[f"{prefix}grad_norms"].items():
        (ours,) = authors.translate({name: tensors[name]})
        tolerance = 1e-4 * max(case[f"{prefix}grad_norms"].values())
        assert np.linalg.norm(gradients[ours]) == pytest.approx(reference, abs=tolerance), name


@pytest.mark.parametrize(
    ("name", "overrides"), [("combined-head", {}), ("feat-head", {"model.head": "feat", "model.temperature": 64})]
)
def test_heads(load, name, overrides):
    case, model, variables, inputs = load(name, "mini_5shot", overrides)
    task = task_of(case, inputs)
    assert_close(model.apply(variables, task, method="classify").logits, case["logits"])
    assert_loss_and_gradients(case, "", model, variables, task, method="classify")


def test_resnet12(load):
    case, model, variables, images = load("resnet12-640", "mini_5shot", {})
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 12_424_320
    assert_close(jax.jit(functools.partial(model.apply, method="embed"))(variables, images), case["features"])


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("asl-conv4", {"model.backbone": "conv4"}),
        ("asl-resnet12-512", {}),
        ("agam-conv4", {"model.backbone": "conv4", "model.attention": "agam"}),
    ],
)
def test_attribute_attention(load, monkeypatch, name, overrides):
    case, model, variables, images = load(name, "cub_5shot", overrides)
    task = task_of(case, images)
    scores = jax.jit(functools.partial(model.apply, train=False))(variables, task)
    assert_close(scores.logits, case["logits"])
    if name.startswith("asl"):
        assert_close(scores.query_attributes[0], case["first_query_attributes"])
    if name == "asl-conv4":
        # One input of a ReLU is 1e-5, within Winograd's rounding, and its sign moves the gradient by a thousandth.
        # models/test_layers.py holds Winograd's gradient to this convolution's.
        monkeypatch.setattr(cpu_convolution, "_winograd", layers.xla_convolution)
        assert_loss_and_gradients(case, "train_", model, variables, task, train=True)


@pytest.mark.parametrize(("head", "count"), [("combined", 345_948), ("am3", 475_541)])
def test_head_parameter_counts(head, count):
    assert head_parameters(build_model(load_config("mini_5shot", {"model.head": head})), EpisodeShape(), 84) == count


@pytest.mark.parametrize("name", ["resnet12-640", "asl-conv4"])
def test_bgr_weights_see_rgb_images_as_they_were_trained_to(tmp_path, name):
    resnet = name.startswith("resnet")
    model = build_model(load_config("mini_5shot" if resnet else "mini_conv4", {"model.precision": "float32"}))
    path = write_pth(tmp_path / "w.pth", {**draw_weights(read_case(name)), "fc.bias": np.zeros(351)})
    images = np.random.RandomState(0).randint(256, size=(2, 16, 16, 3)).astype(np.uint8)
    embed = jax.jit(functools.partial(model.apply, method="embed"))
    as_stored, recognised = (nested(read_initial(path, model.backbone, c)) for c in ("rgb", "auto"))
    assert_close(embed(recognised, images), embed(as_stored, images[..., ::-1]))
    assert not np.allclose(embed(recognised, images), embed(as_stored, images), rtol=1e-2)
