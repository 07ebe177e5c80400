"""fsljax's side, through the functions that its commands use."""

import dataclasses
import functools
import tempfile
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from fsljax import evaluate_features, load_config
from fsljax.base import devices
from fsljax.base.files import read_record
from fsljax.base.workdirs import RESULTS_FILE
from fsljax.config.building import build_model
from fsljax.config.catalog import backbone_entry
from fsljax.config.loading import resolve
from fsljax.data.episodes import Episodes, EpisodeShape
from fsljax.data.feeds import make_feed
from fsljax.data.protocols import draw_groups
from fsljax.data.store import open_dataset
from fsljax.evaluation.embedding import embed_batches, embed_split
from fsljax.evaluation.episodes import TEST_STREAM
from fsljax.formats.pretrained import DINOV2_SMALL, SIGLIP_BASE
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import nested, without_backbone
from fsljax.runs import stages
from fsljax.runs.initial import fresh_variables, read_initial, read_pretrained
from fsljax.runs.inputs import Inputs
from fsljax.semantics.knowledge import Knowledge
from fsljax.training.episodic import episode_loss
from fsljax.training.loop import train
from fsljax.training.optimizers import Recipe, make_optimizer
from fsljax.training.step import State, compile_steps, image_steps_per_dispatch
from tools.bench import photos, work
from tools.bench.work import CHECKED_STEPS, WAY, Timing, steady, timed

PEERS_RECIPE = {"head.attention_share": 1.0, "model.alpha": 0.85}  # Baran and Cinbis's, to the letter.


def matmul_peak(folder: Path) -> Timing:
    """The seconds that 10⁹ operations take in a large matrix product."""
    size, dtype = (3072, np.float32) if devices.on_cpu() else (16384, jax.numpy.bfloat16)
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    timing = steady(lambda: float(jax.numpy.matmul(matrix, matrix)[0, 0]), repeats=7)
    return timing._replace(seconds=timing.seconds * 1e9 / (2 * size**3), note=devices.describe())


def episodes(folder: Path) -> Timing:
    features, labels = work.features()
    return steady(lambda: evaluate_features(features, labels).accuracy, repeats=5)


episodes_easyfsl = episodes


def iterative_head(folder: Path, head: str) -> Timing:
    features, labels = work.features()
    (group,) = draw_groups(EpisodeShape(), np.bincount(labels).astype(np.int32), 0, TEST_STREAM, work.HEAD_EPISODES)
    np.savez(folder / "episodes.npz", support=group.support, query=group.query, labels=group.labels)
    return steady(lambda: evaluate_features(features, labels, head=head, episodes=work.HEAD_EPISODES).accuracy)


def head_stage(folder: Path, dim: int = 64) -> Timing:
    overrides = {"data.root": work.small_dataset(folder), "data.image_size": 16, "model.widths": (16, dim)}
    opened = Inputs(load_config("mini_conv4", {**overrides, **PEERS_RECIPE, "semantics.path": folder / "vectors.npy"}))
    variables, shared = fresh_variables(opened), {}
    last = variables["params"]["backbone"]["block_1"]["conv"]
    last["scale"] = last["scale"] * 80 / dim**0.5  # Distances like those of a trained backbone.
    for split in ("train", "val"):
        shared[split] = embed_split(opened.model, variables, opened.dataset[split], keep=True)
        shared[f"{split}_semantics"] = opened.knowledge[split].semantics
    _, classes, rows, *_ = stages.validation_trial(opened).groups[0]
    by_class = [part.reshape(len(rows), WAY, -1) for part in np.split(rows, [WAY * work.SHOT], axis=1)]
    np.savez(folder / f"head{dim}.npz", **shared, classes=classes, rows=np.concatenate(by_class, axis=2))

    spans = []  # Of tracing, lowering and compiling. They nest, and two threads overlap.
    jax.monitoring.register_event_time_span_listener(lambda _, start, end, **__: spans.append((start, end)))
    head = without_backbone(variables)
    seconds, trained = timed(
        lambda: train(stages.head_stage(opened, variables), [head], Path(tempfile.mkdtemp(dir=folder)))
    )
    starts, ends = np.transpose(sorted(spans))
    ends = np.maximum.accumulate(ends)
    compiling = float((ends - np.maximum(starts, [0, *ends[:-1]])).sum())
    return Timing(seconds - compiling, compiling, [trained.summary["val_accuracy"]])


head_stage_640 = functools.partial(head_stage, dim=640)


def _joint_recipe(config: ConfigDict) -> Recipe:
    return Recipe(
        **{field.name: config.joint[field.name] for field in dataclasses.fields(Recipe) if field.name in config.joint}
    )


def _step_timing(path: Path, experiment: str, overrides: dict, knowledge: Knowledge) -> Timing:
    config = load_config(experiment, {"model.head": "proto", **overrides})
    model, optimizer = build_model(config), make_optimizer(_joint_recipe(config), 20_000)
    variables = nested(read_initial(path, model.backbone))
    start = devices.replicate(State(variables, optimizer.init(variables["params"])))
    feed = make_feed(work.images(100))

    def stepper(model: FewShotModel, count: int) -> functools.partial:
        rows = np.tile(np.arange(100), (count, 1, 1))
        drawn = Episodes(np.tile(np.arange(WAY), (count, 1, 1)), rows), np.ones(rows.shape, np.float32)
        run = compile_steps(episode_loss(model, EpisodeShape(), lambda _, images, __: images), optimizer, stacked=False)
        return functools.partial(
            run, chunk=next(feed.chunks(rows[None])), drawn=drawn, context=knowledge, seed=0, steps=np.arange(count)
        )

    count = image_steps_per_dispatch(variables)
    run = stepper(model, count)
    timing = steady(lambda: np.asarray(run(start)[1]), repeats=2)
    if hasattr(model.backbone, "dropout"):  # Random masks could not be compared.
        model = model.clone(backbone=model.backbone.clone(dropout=0.0))
    run, state, losses = stepper(model, 1), start, []
    for _ in range(CHECKED_STEPS):
        state, metrics, _ = run(state)
        losses.append(float(metrics[0]))
    return timing._replace(seconds=timing.seconds / count, result=losses, note=f"{count} steps a dispatch")


def conv4_step(folder: Path) -> Timing:
    return _step_timing(folder / "conv4_step.pth", "mini_5shot", {"model.backbone": "conv4"}, Knowledge())


def resnet12_step(folder: Path) -> Timing:
    return _step_timing(folder / "resnet12_step.pth", "mini_5shot", {}, Knowledge())


def asl_step(folder: Path) -> Timing:
    return _step_timing(folder / "asl_step.pth", "sun_5shot", {}, Knowledge(class_attributes=work.attributes()))


def _embedding_timing(model: FewShotModel, flat: dict, pixels: np.ndarray) -> Timing:
    variables = devices.replicate(model.backbone.for_inference(nested(flat)))
    return steady(lambda: np.concatenate(list(embed_batches(model, variables, pixels)))[:4], repeats=2)


def resnet12_embed(folder: Path) -> Timing:
    model, pixels = build_model(load_config("mini_5shot")), work.images(400 if devices.on_cpu() else 20_480)
    return _embedding_timing(model, read_initial(folder / "resnet12_embed.pth", model.backbone), pixels)


def transformer_embed(folder: Path, name: str, dtype: str) -> Timing:
    backbone = {"dinov2": DINOV2_SMALL, "siglip": SIGLIP_BASE}[name]
    config = resolve(
        load_config("dinov2", {"model.backbone": backbone, "model.precision": dtype if devices.on_cpu() else "auto"})
    )
    model, pixels = build_model(config), work.images(work.TRANSFORMER_IMAGES if devices.on_cpu() else 4096, 224)
    return _embedding_timing(model, read_pretrained(backbone_entry(config.model), model.backbone), pixels)


def predict(folder: Path, size: tuple[int, int], exact: bool) -> Timing:
    command = ["fsljax.main", "predict", "--always-answer", *["--exact"] * exact]
    return photos.time_all(
        folder, size, lambda new, out, support: [*command, f"--support={support}", f"--out={out}", new]
    )


def predict_one(folder: Path) -> Timing:
    saved, root = folder / "fitted.safetensors", photos.write_photos(folder, photos.USUAL)
    photos.run_module(["fsljax.main", "fit", f"--support={root}/support", f"--out={saved}"])
    command = ["fsljax.main", "predict", "--always-answer", f"--classifier={saved}"]
    return photos.time_one(folder, lambda new, out, _: [*command, f"--out={out}", new])


def ingest(folder: Path) -> Timing:
    config = load_config("mini_conv4", {"data.root": work.jpeg_dataset(folder)})
    seconds, splits = timed(lambda: open_dataset(config.data).splits)
    return Timing(seconds, 0, [float(split.pixels.sum(dtype=np.int64)) for split in splits], "onto disk, with hashes")


def _job_timing(folder: Path, name: str, experiment: str) -> Timing:
    inputs = {"data.root": "jpegs", "model.init": f"{name}.pth", "semantics.path": "vectors.npy"}
    overrides = {key: folder / file for key, file in inputs.items()} | PEERS_RECIPE
    overrides |= {"joint.epochs": work.JOINT_EPOCHS[name], "joint.milestones": (1,)}
    flags, workdir = [f"--config.{key}={value}" for key, value in overrides.items()], Path(tempfile.mkdtemp(dir=folder))
    seconds, _ = timed(
        lambda: photos.run_module(["fsljax.main", f"--config={experiment}", f"--workdir={workdir}", *flags])
    )
    accuracy = read_record(workdir / RESULTS_FILE)["test"]["accuracy"]
    return Timing(seconds, 0, [accuracy], "the command with cold caches, compiling included")


def whole_job(folder: Path) -> Timing:
    return _job_timing(folder, "whole_job", "mini_conv4")


def resnet12_job(folder: Path) -> Timing:
    return _job_timing(folder, "resnet12_job", "mini_5shot")
