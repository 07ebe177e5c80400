"""The stages in order: what `fsljax train` and notebooks call."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fsljax.base import devices
from fsljax.base.errors import InputError, listed
from fsljax.base.files import digest, local_path, read_record, write_record
from fsljax.base.progress import log
from fsljax.base.workdirs import CLASSES_FILE, RESULTS_FILE, STAGE_FILE, WEIGHTS_FILE
from fsljax.config.bearing import report_idle
from fsljax.config.loading import to_record, with_overrides
from fsljax.config.migrations import as_in_format_1
from fsljax.config.setting import Bears, as_tuple
from fsljax.evaluation.intervals import estimate
from fsljax.formats.arrays import write_arrays
from fsljax.formats.weights import read_weights, save_weights
from fsljax.models.variables import Variables, backbone_of, flat, merged, nested, without_backbone
from fsljax.runs import stages
from fsljax.runs.checks import check_for_training, check_unseen
from fsljax.runs.fitting import fit_head
from fsljax.runs.folder import as_started, claim, locked
from fsljax.runs.initial import as_constants, fresh_variables, starting_weights
from fsljax.runs.inputs import Inputs
from fsljax.runs.provenance import classes_seen_by, inherited_conventions
from fsljax.runs.testing import Results, run_test
from fsljax.semantics.sentences import pinned_encoder
from fsljax.training.loop import Trained, train

_SMALL_SOURCE = 2  # Times the image size. Below it, over a fifth of the resized crops are enlarged.


def run_experiment(config: ConfigDict, workdir: str | Path, overridden: Iterable[str] = ()) -> Results:
    """Trains, or resumes, and tests. Returns what `results.json` holds.

    Of the keys in `overridden`, those that have no effect are reported first.

    >>> config = fsljax.load_config("demo", {"model.head": "proto", "pretrain.epochs": 0, "joint.epochs": 0})
    >>> accuracy = fsljax.run_experiment(config, "runs/untrained")["test"]["accuracy"]
    """
    workdir, overridden = local_path(workdir), list(overridden)
    config = as_started(config, workdir, overridden)
    experiment = Experiment(config)
    report_idle(overridden, experiment.inputs.plan.idle_settings())
    baseline = None
    if config.eval.baseline:
        other = {"model.head": config.eval.baseline, "eval.baseline": "", "model.init_parts": "backbone"}
        baseline = Experiment(with_overrides(config, other))
    results = experiment.run(workdir)
    if baseline:
        log.info(f"The same recipe with the {config.eval.baseline} head:")
        compared = baseline.run(workdir / f"baseline-{config.eval.baseline}", workdir / "pretrain")
        results["baseline"] = {
            "head": config.eval.baseline,
            "transductive": compared["transductive"],
            **compared["test"],
        }
        if devices.is_writer():
            write_record(workdir / RESULTS_FILE, results)
    return results


class Experiment:
    """A run whose inputs have all been checked."""

    def __init__(self, config: ConfigDict) -> None:
        self.inputs = inputs = Inputs(config, inherited_conventions(config))
        self.config, self.stages = inputs.config, inputs.plan.stages
        check_for_training(inputs)
        self._initial = starting_weights(inputs)
        inherited = classes_seen_by(self.config.model.init)
        check_unseen(inputs, inherited, "the weights in model.init were")
        self._seen = sorted(inherited.union(inputs.dataset["train"].classes if self.stages else []))
        is_fitted = inputs.model.head.has_weights and not inputs.model.head.learns_by_steps
        if is_fitted and "head" not in self.stages and "fitted" not in nested(self._initial):
            raise InputError(f"the {self.config.model.head} head is fitted in the head stage: set head.epochs above 0")

        on_images = [stage for stage in self.stages if stage != "head" or inputs.plan.augments_in(stage)]
        trains_on = [inputs.training_images(stage).content for stage in on_images]
        self.identity = inputs.plan.identity() | {
            "the images": digest([split.content for split in inputs.dataset.splits], trains_on),
            "the semantics": digest(inputs.knowledge),
            "the initial weights": digest(self._initial),
        }

    @property
    def _validates(self) -> bool:
        return "val" in self.inputs.dataset.source.splits

    @property
    def pretraining_identity(self) -> str:
        """Equal for experiments that can share one pretraining."""
        settings = as_in_format_1(self.inputs.plan.identity(Bears.PRETRAINING))
        images = self.inputs.training_images("pretrain").content, self.inputs.dataset["val"].content
        return digest(settings, images, flat(backbone_of(nested(self._initial))))

    def run(self, workdir: Path, pretraining_folder: Path | None = None) -> Results:
        inputs, dataset = self.inputs, self.inputs.dataset
        if (
            dataset.source.layout == "class folders"
            and workdir.resolve() == local_path(self.config.data.root).resolve()
        ):
            raise InputError(
                f"the run's folders in {workdir} would count as classes of the data: use another --workdir"
            )
        with locked(workdir):
            claim(workdir, self._record())
            repeated = dataset.repeated_images()
            self._announce(workdir, repeated)
            folders = {name: workdir / name for name in self.stages}
            if pretraining_folder and "pretrain" in folders:
                folders["pretrain"] = pretraining_folder

            variables, summaries = self._train(folders)
            if devices.is_writer() and not (workdir / WEIGHTS_FILE).exists():
                write_arrays(workdir / CLASSES_FILE, inputs.knowledge_by_class())
                self._save_weights(workdir, variables)
            validation = {}
            if self._validates:
                outcome = stages.validation_trial(inputs).run(inputs.model, variables, keep=True)
                validation["val"] = {**estimate(outcome.accuracies)._asdict(), "way": inputs.validation_shape.way}
            results = run_test(
                inputs,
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
        config, inputs = to_record(self.config), self.inputs
        if inputs.choice.from_vectors and (encoders := as_tuple(config["semantics"]["encoder"])):
            config["semantics"]["encoder"] = tuple(map(pinned_encoder, encoders))  # For classes that come later.
        facts = {"identity": self.identity, "config": config, "train_classes": self._seen}
        return {**facts, "from_vectors": inputs.choice.from_vectors, **inputs.choice.conventions.to_record()}

    def _save_weights(self, folder: Path, variables: Variables) -> None:
        save_weights(folder / WEIGHTS_FILE, variables, train_classes=json.dumps(self._seen))

    def _announce(self, workdir: Path, repeated: list[tuple[str, str]]) -> None:
        dataset = self.inputs.dataset
        sizes = ", ".join(f"{len(split.classes)} {split.name}" for split in dataset.splits)
        log.info(f"Data: {dataset.source.layout} ({sizes} classes). Device: {devices.describe()}. Workdir: {workdir}")
        if any(map(self.inputs.plan.takes_resized_crops, self.stages)):
            side, size = np.median(dataset["train"].sizes.max(1)), self.config.data.image_size
            if side < _SMALL_SOURCE * size:
                log.warning(
                    f"Warning: the training images have only about {side:.0f} pixels a side, so many random crops are "
                    f"enlarged to {size}. Use the original photographs, or --config.data.augmentation=padded_crop."
                )
        if self._validates and (way := self.inputs.validation_shape.way) < self.config.episode.way:
            log.info(f"Validation is {way}-way, since it has only so many classes.")
        candidates = self.inputs.model.head.candidates
        if len(candidates) > 1 and "head" not in self.stages:
            first = listed(f"{name} is {value}" for name, value in candidates[0].items())
            log.warning(f"Warning: {first}, since only the head stage can choose among several.")
        if repeated:
            log.warning(f"Warning: {len(repeated)} images are in two splits. {RESULTS_FILE} will list them.")

    def _train(self, folders: Mapping[str, Path]) -> tuple[Variables, dict[str, dict[str, Any]]]:
        variables = merged(fresh_variables(self.inputs, but=self._initial), nested(self._initial))
        summaries: dict[str, dict[str, Any]] = {}
        for name, folder in folders.items():
            if devices.on_any_host((folder / STAGE_FILE).exists()):
                trained = Trained(read_weights(folder / WEIGHTS_FILE)[0], read_record(folder / STAGE_FILE))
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
                variables = merged(variables, trained.variables)
        return variables, summaries

    def _train_stage(self, name: str, variables: Variables, folder: Path) -> Trained:
        seconds = self.config.checkpoint_seconds
        if name == "pretrain":
            stage, start = stages.pretraining_stage(self.inputs, variables)
            best, summary = train(stage, [start], folder, seconds)
            return Trained(backbone_of(best), summary)
        if name == "joint":
            return train(stages.joint_stage(self.inputs, variables), [variables], folder, seconds)
        if not self.inputs.model.head.learns_by_steps:
            return fit_head(self.inputs, variables)
        head = without_backbone(variables)
        candidates = [merged(head, nested(as_constants(candidate))) for candidate in self.inputs.model.head.candidates]
        best, summary = train(stages.head_stage(self.inputs, variables), candidates, folder, seconds)
        return Trained(merged(variables, best), summary)
