"""A config's inputs, opened: its model, its data, and what is known of the classes."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.base.files import local_path
from fsljax.config.bearing import Plan
from fsljax.config.building import build_model, build_resize
from fsljax.config.catalog import NO_BACKBONE
from fsljax.config.loading import resolve
from fsljax.data.episode_files import read_episodes
from fsljax.data.episodes import EpisodeShape
from fsljax.data.layouts.features import feature_files
from fsljax.data.noise import Noise
from fsljax.data.protocols import Group, draw_groups
from fsljax.data.store import Split, open_dataset
from fsljax.evaluation.episodes import TEST_STREAM
from fsljax.semantics.choice import Choice, choose_for_run
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.knowledge import Knowledge


class Inputs:
    """Nothing is compiled here, and class vectors are read only when asked for, so that bad input fails first.

    `trained` are the conventions of the run whose weights will see these vectors.
    """

    def __init__(self, config: ConfigDict, trained: Conventions | None = None) -> None:
        self._trained = trained
        self.config = config = resolve(config, on_features=bool(feature_files(config.data.root)))
        devices.keep_compiled_programs()
        self.dataset = open_dataset(config.data, build_resize(config))
        if config.model.backbone == NO_BACKBONE and not self.dataset.source.holds_features:
            raise InputError(f"the model has no backbone, and data.root={config.data.root} holds images: give features")
        self.model = build_model(config)
        self.plan = Plan(config, self.model)
        episode = config.episode
        fixed = EpisodeShape(episode.way, episode.shot, episode.query, Noise(**config.noise))
        self.train_shape = dataclasses.replace(fixed, way=episode.train_way or episode.way)
        self.test_shape = dataclasses.replace(
            fixed, most_way=episode.most_way, most_shot=episode.most_shot, dirichlet=episode.dirichlet
        )

    @functools.cached_property
    def test_episodes(self) -> list[Group]:
        split, test = self.dataset["test"], self.config.eval
        if test.episodes_file:
            return read_episodes(local_path(test.episodes_file), split)
        return draw_groups(self.test_shape, split.counts, test.seed, TEST_STREAM, test.episodes)

    @property
    def tests_without_shots(self) -> bool:
        if self.config.eval.episodes_file:
            return not all(group.mask.any(2).all() for group in self.test_episodes)
        return not self.config.episode.shot

    @property
    def validation_shape(self) -> EpisodeShape:
        """The test's, at a lower way if the validation classes are too few for it."""
        shape, classes = self.test_shape, max(2, len(self.dataset["val"].classes))
        return dataclasses.replace(shape, way=min(shape.way, classes), most_way=min(shape.most_way, classes))

    @property
    def pretraining_validation_shape(self) -> EpisodeShape:
        return EpisodeShape(way=len(self.dataset["val"].classes), shot=1, query=self.config.episode.query)

    def training_images(self, stage: str) -> Split:
        if self.plan.takes_resized_crops(stage):
            return self.dataset.for_cropping("train", self.config.data.crop_source)
        return self.dataset["train"]

    @functools.cached_property
    def choice(self) -> Choice:
        config, dataset, is_mini = self.config, self.dataset, self.dataset.benchmark == "miniimagenet"
        authors = Path(config.data.root).expanduser() / "mini-emb.npy"
        fallback = str(authors) if is_mini and authors.is_file() and not config.semantics.names else "glove"
        sources = dataclasses.replace(
            self.plan.sources, fallback=fallback, lower_case=is_mini, row_orders=dataset.row_orders()
        )
        first = dataset.splits[0]
        conventions = self._trained or Conventions(
            config.semantics.literal, training=(first.classes, first.image_names)
        )
        return choose_for_run(self.plan.needs, sources, dataset.source.attributes, conventions)

    @functools.cached_property
    def _of_all_classes(self) -> Knowledge:
        splits = self.dataset.splits
        classes, images = (
            [name for split in splits for name in getattr(split, kind)] for kind in ("classes", "image_names")
        )
        known = self.choice.knowledge(classes, images)
        if known.image_attributes is not None and self.tests_without_shots:
            raise InputError("attributes by image say nothing of a class with no shots: give semantics.path")
        return known

    @functools.cached_property
    def knowledge(self) -> dict[str, Knowledge]:
        """For each split, just what the model uses."""
        by_split, classes, images = {}, slice(0, 0), slice(0, 0)
        for split in self.dataset.splits:
            classes = slice(classes.stop, classes.stop + len(split.classes))
            images = slice(images.stop, images.stop + len(split.labels))
            parts = zip(self._of_all_classes, (classes, classes, images), strict=True)
            by_split[split.name] = Knowledge(
                *(None if rows is None else np.asarray(rows)[part] for rows, part in parts)
            )
        return by_split

    def knowledge_by_class(self) -> dict[str, np.ndarray]:
        """What a run keeps, so that a classifier can look up the classes that it has met."""
        known = self._of_all_classes._replace(image_attributes=None)._asdict()
        classes = np.concatenate([split.classes for split in self.dataset.splits])
        return {"classes": classes, **{field: rows for field, rows in known.items() if rows is not None}}
