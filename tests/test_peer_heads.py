"""The baselines against EasyFSL and scikit-learn, on real features if there are any: `make test-peers`."""

import os

import jax
import numpy as np
import pytest

from fsljax import load_config
from fsljax.config.building import build_model
from fsljax.data.episodes import EpisodeShape
from fsljax.data.protocols import draw_groups
from fsljax.evaluation.embedding import embed_split
from fsljax.models.task import Task
from fsljax.models.variables import nested
from fsljax.runs.initial import starting_weights
from fsljax.runs.inputs import Inputs

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def features(request):
    """Of 16 classes with 40 images each."""
    if not os.environ.get("FSLJAX_TEST_DATA"):
        random = np.random.RandomState(0)
        return np.abs(0.4 * random.randn(16, 1, 64) + random.randn(16, 40, 64) + 1).reshape(-1, 64).astype("f")
    real = {"data.root": request.getfixturevalue("mini"), "data.images_per_class": 40, "model.head": "proto"}
    real["model.init"] = request.getfixturevalue("real_data") / "conv4-miniimagenet.pth"
    inputs = Inputs(load_config("mini_conv4", real))
    return np.array(embed_split(inputs.model, nested(starting_weights(inputs)), inputs.dataset["val"], keep=True))


@pytest.mark.parametrize("shot", [1, 5])
@pytest.mark.parametrize(
    ("head", "ours", "theirs"),
    [
        ("proto", {}, {}),
        ("simpleshot", {"cosine": True}, {}),
        ("logistic", {}, {"tol": 1e-8}),
        ("logistic", {"c": 30}, {"C": 30, "tol": 1e-8, "max_iter": 1000}),
        ("finetune", {}, {}),
        ("finetune", {"learning_rate": 1e-3, "scale": 10}, {"fine_tuning_lr": 1e-3, "temperature": 10}),
        ("bdcspn", {}, {}),
        ("laplacianshot", {}, {}),
        ("tim", {}, {}),
        (
            "tim",
            {"learning_rate": 1e-2, "confidence": 0.5},
            {"fine_tuning_lr": 1e-2, "conditional_entropy_weight": 0.5},
        ),
        ("ptmap", {}, {}),
    ],
    ids=str,
)
def test_predictions(features, head, ours, theirs, shot):
    import torch

    from tools.bench.peer_heads import scores

    settings = {f"{head}.{key}": value for key, value in ours.items()}
    module, mean = build_model(load_config("mini_conv4", {"model.head": head, **settings})).head, features.mean(0)
    if head not in ("proto", "logistic", "ptmap"):
        theirs = theirs | {"feature_centering": torch.from_numpy(mean)}
    (group,) = draw_groups(EpisodeShape(shot=shot), np.full(16, 40, np.int32), 0, 0, 20)
    tasks = Task(features[group.support], features[group.query], group.mask)
    logits = jax.jit(jax.vmap(lambda task: module.apply({"fitted": {"training_mean": mean}}, task, train=False).logits))
    expected = np.array([scores(head, *pair, **theirs) for pair in zip(tasks.support, tasks.query, strict=True)])
    differing = (logits(tasks).argmax(-1) != expected.argmax(-1)).sum()
    print(head, ours, shot, differing)
    assert differing <= 1  # Of 1,500: rounding may settle a tie otherwise.
