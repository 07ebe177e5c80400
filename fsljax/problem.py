"""A config with its inputs opened and checked: the model, the data and what is known of the classes."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from fsljax import devices
from fsljax.catalog import as_tuple, build_model
from fsljax.config import resolve
from fsljax.data.episodes import Episodes, EpisodeShape
from fsljax.data.noise import Noise
from fsljax.data.source import Keyed
from fsljax.data.store import Split, open_dataset
from fsljax.errors import InputError
from fsljax.models.few_shot import FewShotModel, Variables
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.knowledge import Knowledge, make_task
from fsljax.semantics.vectors import class_vectors
from fsljax.settings import uses_attributes


class Problem:
    """Nothing is compiled here, so that bad input fails first."""

    def __init__(self, config: ConfigDict, trained: Conventions | None = None) -> None:
        self._trained = trained
        self.config = config = resolve(config)
        devices.keep_compiled_programs()
        self.dataset = open_dataset(config.data)
        self.model = build_model(config)
        if config.data.image_size < 2 ** len(config.model.widths):
            raise InputError(f"data.image_size={config.data.image_size} cannot be halved by each block: raise it")
        episode = config.episode
        self.test_shape = EpisodeShape(episode.way, episode.shot, episode.query, Noise(**config.noise))
        self.train_shape = dataclasses.replace(self.test_shape, way=episode.train_way or episode.way)

    @property
    def validation_shape(self) -> EpisodeShape:
        """The test's, at a lower way if the validation classes are too few for it."""
        return dataclasses.replace(
            self.test_shape, way=min(self.test_shape.way, max(2, len(self.dataset["val"].classes)))
        )

    def check_episodes(self, split: str, shape: EpisodeShape) -> None:
        counts = {found.name: len(found.classes) for found in self.dataset.splits}
        if self.dataset.source.drawn_split and counts.get(split, 0) < shape.way:
            raise InputError(
                f"the data's {sum(counts.values())} classes leave {counts.get(split, 0)} for the {split} split, "
                f"too few for {shape.way}-way episodes. Training, validation and test each need classes of their own: "
                f"give at least {3 * shape.way}. To classify images among these classes, use `fsljax predict --support`"
            )
        shape.check(split, self.dataset[split].classes, self.dataset[split].counts)

    @functools.cached_property
    def conventions(self) -> Conventions:
        """Those of the run that is being tested, or new ones from the training classes."""
        first = self.dataset.splits[0]
        return self._trained or Conventions(self.config.semantics.literal, training=(first.classes, first.image_names))

    @functools.cached_property
    def attributes(self) -> Keyed | None:
        """The user's attributes or else, unless semantics are named to stand in, the data set's."""
        if self.config.attributes.path:
            return self.conventions.read(Path(self.config.attributes.path).expanduser())
        own = self.dataset.source.attributes
        stand_in = self._names_semantics and not self.model.head.needs_semantics
        return own() if own and not stand_in else None

    @property
    def _names_semantics(self) -> bool:
        return any(self.config.semantics[key] for key in ("path", "encoder", "names"))

    @property
    def from_vectors(self) -> list[str]:
        """The fields of `Knowledge` that class vectors fill. Attributes fill the others that the model uses."""
        uses = {
            "semantics": self.model.head.needs_semantics and (self._names_semantics or self.attributes is None),
            "class_attributes": uses_attributes(self.config) and self.attributes is None,
        }
        return [field for field, used in uses.items() if used]

    @functools.cached_property
    def knowledge(self) -> dict[str, Knowledge]:
        """For each split, just what the model uses."""
        known = {split.name: self._from_attributes(split) for split in self.dataset.splits}
        if self.from_vectors:
            bounds = np.cumsum([len(split.classes) for split in self.dataset.splits])[:-1]
            for name, vectors in zip(known, np.split(self._class_vectors(), bounds), strict=True):
                known[name] = known[name]._replace(**dict.fromkeys(self.from_vectors, vectors))
        return known

    def knowledge_by_class(self) -> dict[str, np.ndarray]:
        """What a run keeps, so that a classifier can look up the classes that it has met."""
        arrays = {"classes": np.concatenate([split.classes for split in self.dataset.splits])}
        for field in ("semantics", "class_attributes"):
            parts = [getattr(known, field) for known in self.knowledge.values()]
            if parts[0] is not None:
                arrays[field] = np.concatenate(parts)
        return arrays

    def _from_attributes(self, split: Split) -> Knowledge:
        uses = {"semantics": self.model.head.needs_semantics, "class_attributes": uses_attributes(self.config)}
        fields = [field for field, used in uses.items() if used and field not in self.from_vectors]
        if not fields or self.attributes is None:
            return Knowledge()
        if self.attributes.by_image:
            if not self.config.episode.shot:
                raise InputError("attributes by image say nothing of a class with no shots: give semantics.path")
            return Knowledge(image_attributes=self.conventions.rows(self.attributes, split.image_names))
        return Knowledge(**dict.fromkeys(fields, self.conventions.rows(self.attributes, split.classes)))

    def _class_vectors(self) -> np.ndarray:
        settings, is_mini = self.config.semantics, self.dataset.benchmark == "miniimagenet"
        paths = as_tuple(settings.path)
        if not (paths or settings.encoder):
            authors = Path(self.config.data.root).expanduser() / "mini-emb.npy"
            paths = (str(authors) if is_mini and authors.is_file() and not settings.names else "glove",)
        class_ids = [class_id for split in self.dataset.splits for class_id in split.classes]
        encoders, row_orders = as_tuple(settings.encoder), self.dataset.row_orders()
        return class_vectors(class_ids, paths, encoders, settings.names, is_mini, self.conventions, row_orders)

    def fresh_variables(self) -> Variables:
        return jax.device_get(self._initialiser(self.config.seed))

    def variable_shapes(self) -> Variables:
        return jax.eval_shape(self._initialiser, 0)

    @property
    def _initialiser(self) -> Any:
        knowledge = jax.tree.map(lambda rows: rows[:1], next(iter(self.knowledge.values())))
        return functools.partial(_initialise, self.model, self.config.data.image_size, knowledge)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initialise(model: FewShotModel, image_size: int, knowledge: Knowledge, seed: jax.Array) -> Variables:
    shape, episode = EpisodeShape(way=1, shot=1, query=1), Episodes(np.zeros(1, int), np.zeros(2, int))
    image = jax.numpy.zeros((1, image_size, image_size, 3), np.uint8)
    task = make_task(shape, episode, knowledge, lambda _: image, train=False)
    return dict(model.init(jax.random.key(seed), task, train=False))
