"""A few test episodes in detail, which a run keeps for the figures of its report."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsljax.base import devices
from fsljax.data.benchmarks import name_of
from fsljax.data.protocols import Group
from fsljax.evaluation.episodes import Outcome, Trial
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables
from fsljax.semantics.knowledge import Knowledge, task_to_test

_HISTOGRAM_EPISODES = 100  # As in Figure 4 of Baran and Cinbis.


def attention_examples(trial: Trial, outcome: Outcome) -> dict[str, np.ndarray]:
    """The attention on the first episodes' shots, which shots are wrong, and the first episode's images."""
    assert outcome.attention is not None
    attention, group = outcome.attention[:_HISTOGRAM_EPISODES], trial.groups[0]
    classes, rows = group.classes[: len(attention)], group.support[: len(attention)]
    wrong = trial.split.labels[rows] != classes[..., None]
    shown = wrong.any((1, 2)).argmax()  # The first with a wrong label, if there is one.
    if trial.split.pixels.dtype != np.uint8:  # Features cannot be shown.
        return {"attention": attention, "wrong": wrong}
    return {
        "attention": attention,
        "wrong": wrong,
        "shown": np.asarray(shown),
        "support_images": trial.split.pixels[rows[shown]],
        "support_names": _names(trial, classes[shown]),
    }


def grad_cam_examples(model: FewShotModel, variables: Variables, trial: Trial) -> dict[str, np.ndarray]:
    """For one query of each class of the first episode: where the model looks, and the attributes it sees."""
    episode, pixels = trial.groups[0].first, trial.split.pixels
    labels, places = np.unique(episode.labels, return_index=True)
    episode = episode._replace(rows=np.concatenate([episode.support.ravel(), episode.query[places]]), labels=labels)
    heat, predicted = _grad_cam(model, variables, trial.knowledge, episode, pixels[episode.rows])
    examples = {
        "heat": heat,
        "query_images": pixels[episode.query],
        "query_names": _names(trial, episode.classes[labels]),
    }
    return jax.device_get(examples if predicted is None else {**examples, "predicted_attributes": predicted})


def _names(trial: Trial, classes: np.ndarray) -> np.ndarray:
    return np.array([name_of(trial.split.classes[index]).split(",")[0] for index in classes])


@functools.partial(devices.jit, static_argnums=0)
def _grad_cam(
    model: FewShotModel, variables: Variables, knowledge: Knowledge, episode: Group, images: Array
) -> tuple[Float[Array, "queries height width"], Array | None]:
    """Grad-CAM (Selvaraju et al., ICCV 2017) of each query's margin for its class, on the last feature maps."""
    bound = model.bind(variables)
    task, predicted = task_to_test(episode, knowledge, lambda part: images[part]), None
    if model.attention:
        task, _, predicted = bound.attend(task.map_apart(bound.embed))
    else:
        task = task.map_apart(functools.partial(bound.backbone.maps, train=False))

    def margins(maps: Array) -> Array:
        logits = model.apply(variables, task._replace(query=maps), method="compare").logits  # type: ignore[union-attr]
        return jnp.trace(logits[:, episode.labels]) - logits.mean(1).sum()

    importance = jax.grad(margins)(task.query).mean((1, 2), keepdims=True)
    return jax.nn.relu((importance * task.query).sum(-1)), predicted
