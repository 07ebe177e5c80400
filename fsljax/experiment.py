"""The stages in order: what `fsljax train` and notebooks call."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fsljax import devices, runs, weights
from fsljax.catalog import as_tuple
from fsljax.config import flatten, to_record, with_overrides
from fsljax.data.feeds import streams
from fsljax.data.source import loosely
from fsljax.defaults import default_config
from fsljax.errors import InputError, listed
from fsljax.evaluation.intervals import estimate
from fsljax.files import digest, local_path, read_record, write_record
from fsljax.formats.arrays import write_arrays
from fsljax.formats.authors import Flat
from fsljax.models.few_shot import Variables
from fsljax.models.heads.base import FittedHead
from fsljax.problem import Problem
from fsljax.progress import log
from fsljax.results import Results, run_test
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.sentences import pinned_encoder
from fsljax.settings import (
    idle_settings,
    report_idle,
    stages_to_run,
    takes_resized_crops,
    training_settings,
    trains_on_episodes,
)
from fsljax.training import stages
from fsljax.training.fitting import fit_head
from fsljax.training.loop import Trained, train
from fsljax.weights import ALPHA
from fsljax.workdirs import CLASSES_FILE, RESULTS_FILE, STAGE_FILE, WEIGHTS_FILE

_SMALL_SOURCE = 2  # Times the image size. Below it, over a fifth of the resized crops are enlarged.
_PRETRAINING_KEYS = (
    "seed",
    "data.",
    "pretrain.",
    "episode.query",
    "model.backbone",
    "model.widths",
    "model.pooling",
    "model.precision",
)
_TEST_KEYS = (
    "data.",
    "semantics.path",
    "semantics.encoder",
    "semantics.names",
    "attributes.",
    "episode.way",
    "episode.shot",
    "episode.query",
    "noise.",
    "eval.",
    "model.precision",
)


def run_experiment(config: ConfigDict, workdir: str | Path, overridden: Iterable[str] = ()) -> Results:
    """Trains, or resumes, and tests. Returns what `results.json` holds.

    Of the keys in `overridden`, those that have no effect are reported first.
    """
    workdir, overridden = local_path(workdir), list(overridden)
    config = runs.as_started(config, workdir, overridden)
    experiment = Experiment(config)
    report_idle(overridden, idle_settings(experiment.config, experiment.problem.model))
    baseline = None
    if config.eval.baseline:
        other = {"model.head": config.eval.baseline, "eval.baseline": "", "model.init_parts": "backbone"}
        baseline = Experiment(with_overrides(config, other))
    results = experiment.run(workdir)
    if baseline:
        log.info(f"The same recipe with the {config.eval.baseline} head:")
        compared = baseline.run(workdir / f"baseline-{config.eval.baseline}", workdir / "pretrain")
        results["baseline"] = {"head": config.eval.baseline, **compared["test"]}
        if devices.is_writer():
            write_record(workdir / RESULTS_FILE, results)
    return results


class Experiment:
    """A run whose inputs have all been checked."""

    def __init__(self, config: ConfigDict) -> None:
        self.problem = problem = Problem(config, runs.inherited_conventions(config))
        self.config = problem.config
        self.stages = stages_to_run(self.config, problem.model)
        self._check_data()
        shapes = problem.variable_shapes()
        self._initial = self._read_initial(shapes)
        inherited = runs.classes_seen_by(self.config.model.init)
        _check_unseen(problem, inherited, "the weights in model.init were")
        self._seen = sorted(inherited.union(problem.dataset["train"].classes if self.stages else []))
        self._alphas = as_tuple(self.config.model.alpha) if ALPHA in weights.flat(shapes) else ()
        if len(self._alphas) > 1 and "head" not in self.stages:
            log.warning(f"Warning: α is {self._alphas[0]}, since only the head stage can choose among several.")
        is_fitted = "head" in self.stages or "fitted" in weights.nested(self._initial)
        if isinstance(problem.model.head, FittedHead) and not is_fitted:
            raise InputError(f"the {self.config.model.head} head is fitted in the head stage: set head.epochs above 0")
        if "head" in self.stages and problem.model.attends_inside_backbone:
            raise InputError("asl.every_block leaves no fixed features for the head stage: set head.epochs=0")

        splits = problem.dataset.splits
        trains_on = [stages.training_images(problem, stage).content for stage in self.stages if stage != "head"]
        self.identity = training_settings(self.config, problem.model) | {
            "the images": digest([split.content for split in splits], trains_on),
            "the semantics": digest(problem.knowledge),
            "the initial weights": digest(self._initial),
        }

    @property
    def _validates(self) -> bool:
        return "val" in self.problem.dataset.source.splits

    def _check_data(self) -> None:
        problem = self.problem
        problem.dataset.check_disjoint()
        problem.check_episodes("test", problem.test_shape)
        if self.stages and (absent := [name for name in ("train", "val") if name not in problem.dataset.source.splits]):
            skipping = " ".join(f"--config.{stage}.epochs=0" for stage in self.stages)
            raise InputError(f"training needs a {absent[0]} split, and the data has none: add one, or pass {skipping}")
        if self._validates:
            problem.check_episodes("val", problem.validation_shape)
        if "pretrain" in self.stages:
            problem.check_episodes("val", stages.pretraining_validation_shape(problem))
        if trains_on_episodes(self.config, problem.model):
            problem.check_episodes("train", problem.train_shape)
        for stage in set(self.stages) - {"head"}:
            streams(self.config.data.feed, stages.training_images(problem, stage).pixels.nbytes)
        streams(self.config.data.feed, 0)

    def _read_initial(self, shapes: Variables) -> Flat:
        settings, problem = self.config.model, self.problem
        if not settings.init:
            return weights.read_pretrained(settings.backbone, problem.model.backbone)
        path = Path(settings.init).expanduser()
        initial = weights.read_initial(path, problem.model.backbone, settings.init_channels, problem.dataset.benchmark)
        initial.pop(ALPHA, None)  # The config decides it.
        if settings.init_parts == "backbone":
            initial = {name: values for name, values in initial.items() if weights.part_of(name) == "backbone"}
        weights.check_fit(initial, shapes, path)
        return initial

    @property
    def pretraining_identity(self) -> str:
        """Equal for experiments that can share one pretraining."""
        settings = {key: value for key, value in self.identity.items() if key.startswith(_PRETRAINING_KEYS)}
        if settings.get("data.padding") == default_config().data.padding:  # So that format 1's folders are found.
            del settings["data.padding"]
        images = stages.training_images(self.problem, "pretrain").content, self.problem.dataset["val"].content
        backbone = {name: values for name, values in self._initial.items() if weights.part_of(name) == "backbone"}
        return digest(settings, images, backbone)

    def run(self, workdir: Path, pretraining_folder: Path | None = None) -> Results:
        problem, dataset = self.problem, self.problem.dataset
        if (
            dataset.source.layout == "class folders"
            and workdir.resolve() == local_path(self.config.data.root).resolve()
        ):
            raise InputError(
                f"the run's folders in {workdir} would count as classes of the data: use another --workdir"
            )
        with runs.locked(workdir):
            runs.claim(workdir, self._record())
            repeated = dataset.repeated_images()
            self._announce(workdir, repeated)
            folders = {name: workdir / name for name in self.stages}
            if pretraining_folder and "pretrain" in folders:
                folders["pretrain"] = pretraining_folder

            variables, summaries = self._train(folders)
            if devices.is_writer() and not (workdir / WEIGHTS_FILE).exists():
                write_arrays(workdir / CLASSES_FILE, problem.knowledge_by_class())
                self._save_weights(workdir, variables)
            validation = {}
            if self._validates:
                outcome = stages.validation_trial(problem).run(problem.model, variables, keep=True)
                validation["val"] = {**estimate(outcome.accuracies)._asdict(), "way": problem.validation_shape.way}
            results = run_test(
                problem,
                variables,
                workdir,
                **validation,
                seconds={name: summary.pop("seconds") for name, summary in summaries.items()},
                stages=summaries,
                images_in_two_splits=repeated,
            )
            if devices.is_writer():
                write_record(workdir / RESULTS_FILE, results)
            devices.wait_for_hosts()
        return results

    def _record(self) -> dict[str, Any]:
        config, problem = to_record(self.config), self.problem
        if problem.from_vectors and (encoders := as_tuple(config["semantics"]["encoder"])):
            config["semantics"]["encoder"] = tuple(map(pinned_encoder, encoders))  # For classes that come later.
        facts = {"identity": self.identity, "config": config, "train_classes": self._seen}
        return {**facts, "from_vectors": problem.from_vectors, **problem.conventions.to_record()}

    def _save_weights(self, folder: Path, variables: Variables) -> None:
        weights.save_weights(folder / WEIGHTS_FILE, variables, train_classes=json.dumps(self._seen))

    def _announce(self, workdir: Path, repeated: list[tuple[str, str]]) -> None:
        dataset = self.problem.dataset
        sizes = ", ".join(f"{len(split.classes)} {split.name}" for split in dataset.splits)
        log.info(f"Data: {dataset.source.layout} ({sizes} classes). Device: {devices.describe()}. Workdir: {workdir}")
        if any(takes_resized_crops(self.config, stage) for stage in self.stages):
            side, size = np.median(dataset["train"].sizes.max(1)), self.config.data.image_size
            if side < _SMALL_SOURCE * size:
                log.warning(
                    f"Warning: the training images have only about {side:.0f} pixels a side, so many random crops are "
                    f"enlarged to {size}. Use the original photographs, or --config.data.augmentation=padded_crop."
                )
        if self._validates and (way := self.problem.validation_shape.way) < self.config.episode.way:
            log.info(f"Validation is {way}-way, since it has only so many classes.")
        if repeated:
            log.warning(f"Warning: {len(repeated)} images are in two splits. {RESULTS_FILE} will list them.")

    def _train(self, folders: Mapping[str, Path]) -> tuple[Variables, dict[str, dict[str, Any]]]:
        variables = weights.merged(self.problem.fresh_variables(), weights.nested(self._initial))
        summaries: dict[str, dict[str, Any]] = {}
        for name, folder in folders.items():
            if devices.on_any_host((folder / STAGE_FILE).exists()):
                trained = Trained(weights.read_weights(folder / WEIGHTS_FILE)[0], read_record(folder / STAGE_FILE))
            else:
                trained = self._train_stage(name, variables, folder)
                if devices.is_writer():
                    self._save_weights(folder, trained.variables)
                    write_record(folder / STAGE_FILE, trained.summary)
                    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
                devices.wait_for_hosts()
            summaries[name] = trained.summary
            # The head and joint stages validate on the same episodes, so the better of the two stands.
            if (
                name == "joint"
                and "head" in summaries
                and summaries["head"]["val_accuracy"] > trained.summary["val_accuracy"]
            ):
                log.info("The joint stage did not validate better than the head stage, whose weights are kept.")
            else:
                variables = weights.merged(variables, trained.variables)
        return variables, summaries

    def _train_stage(self, name: str, variables: Variables, folder: Path) -> Trained:
        seconds = self.config.checkpoint_seconds
        if name == "pretrain":
            stage, start = stages.pretraining_stage(self.problem, variables)
            best, summary = train(stage, [start], folder, seconds)
            return Trained(weights.backbone_of(best), summary)
        if name == "joint":
            return train(stages.joint_stage(self.problem, variables), [variables], folder, seconds)
        if isinstance(self.problem.model.head, FittedHead):
            return fit_head(self.problem, variables)
        head = weights.without_backbone(variables)
        candidates = [weights.merged(head, weights.nested({ALPHA: np.float32(alpha)})) for alpha in self._alphas]
        best, summary = train(stages.head_stage(self.problem, variables), candidates or [head], folder, seconds)
        return Trained(weights.merged(variables, best), summary)


def _check_unseen(problem: Problem, trained_on: set[str], subject: str) -> None:
    known = set(map(loosely, trained_on))
    seen = [class_id for class_id in problem.dataset["test"].classes if loosely(class_id) in known]
    if seen and not problem.config.eval.allow_seen_classes:
        raise InputError(
            f"{subject} trained on the test classes {listed(seen)}: leave them out with data.split, "
            "or pass --config.eval.allow_seen_classes=True"
        )


def evaluate_run(workdir: str | Path, overrides: Mapping[str, Any] | None = None) -> Results:
    """Tests a finished run again: at another way or shot, under noise, or on other data."""
    workdir, overrides = local_path(workdir), overrides or {}
    run = runs.load_run(workdir)
    config = with_overrides(run.config, overrides)
    before, after = flatten(run.config), flatten(config)
    if fixed := [key for key in overrides if not key.startswith(_TEST_KEYS) and after[key] != before[key]]:
        raise InputError(f"{listed(fixed)} was fixed by training: evaluate can change only {listed(_TEST_KEYS, 99)}")
    problem = Problem(config, Conventions.from_record(run.record))
    only_in_training = dict.fromkeys(("data.augmentation", "eval.baseline"), "evaluate trains nothing")
    report_idle(overrides, idle_settings(problem.config, problem.model) | only_in_training)
    problem.check_episodes("test", problem.test_shape)
    _check_unseen(problem, runs.classes_seen_in(run.record), "the run was")
    weights.check_fit(weights.flat(run.variables), problem.variable_shapes(), workdir, whole=True)
    return run_test(problem, run.variables, workdir)
