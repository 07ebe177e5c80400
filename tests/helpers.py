import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from fsljax import load_config
from fsljax.data.layouts import open_source
from fsljax.formats.weights import read_weights
from fsljax.models.variables import flat

ROOT = Path(__file__).parent.parent

TINY = {
    "data.image_size": 16,
    "data.images_per_class": 12,
    "model.widths": (8, 8),
    "episode.query": 3,
    "pretrain.epochs": 2,
    "pretrain.steps_per_epoch": 4,
    "pretrain.batch_size": 16,
    "pretrain.augment": True,
    "pretrain.validation_episodes": 4,
    "head.epochs": 2,
    "head.steps_per_epoch": 6,
    "joint.epochs": 2,
    "joint.steps_per_epoch": 2,
    "validation.episodes": 20,
    "eval.episodes": 40,
    "eval.baseline": "",
}
UNTRAINED = {"pretrain.epochs": 0, "head.epochs": 0, "joint.epochs": 0}


def tiny_config(overrides=None):
    return load_config("demo", TINY | (overrides or {}))


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def start_fsljax(*arguments, env=None, under=()):
    command = [*under, sys.executable, "-m", "fsljax.main", *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=environment, start_new_session=True, **pipes)


def run_fsljax(*arguments, **options):
    """In a process of its own. Returns the exit status and standard error."""
    process = start_fsljax(*arguments, **options)
    errors = process.communicate(timeout=600)[1]
    return process.returncode, errors


def weights_of(folder):
    return flat(read_weights(folder / "weights.safetensors")[0])


def assert_same_weights(first, second, tolerance=0.0):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=tolerance, atol=tolerance, err_msg=name)


def demo_images(split="test", classes=5, each=8):
    """Synthetic images by class id."""
    listing, found = open_source("demo").read(split), {}
    for class_id, image in zip(listing.class_ids, listing.items, strict=True):
        found.setdefault(class_id, []).append(image)
    return {class_id: found[class_id][:each] for class_id in sorted(found)[:classes]}


def write_class_folders(folder, images_by_class, suffix=".png"):
    for class_id, images in images_by_class.items():
        (folder / class_id).mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(folder / class_id / f"{index:03d}{suffix}")
    return folder


def write_split_folders(folder, classes=5, each=8):
    for split in ("train", "val", "test"):
        write_class_folders(folder / split, demo_images(split, classes, each))
    return folder


def write_vectors(path, class_ids, width=6, key="class"):
    values = np.random.RandomState(0).rand(len(class_ids), width).round(3)
    lines = [",".join(map(str, [class_id, *row])) for class_id, row in zip(class_ids, values, strict=True)]
    path.write_text("\n".join([",".join([key, *(f"a{n}" for n in range(width))]), *lines]) + "\n")
    return values.astype(np.float32)
