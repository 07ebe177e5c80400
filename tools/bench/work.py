"""The inputs that both sides get. All are generated from fixed seeds."""

import pickle
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

CLASSES = {"train": 64, "val": 16, "test": 20}
IMAGES_PER_CLASS = 600
WAY, SHOT, QUERY = 5, 5, 15
CHECKED_STEPS = 3
HEAD_EPISODES = 1000
TRANSFORMER_IMAGES = 64  # On a CPU.
JOINT_EPOCHS = {"whole_job": 1, "resnet12_job": 10}
BFLOAT16_TOLERANCE = 0.05


class Timing(NamedTuple):
    seconds: float
    compile_seconds: float
    result: list[float]  # What the other side must also compute.
    note: str = ""
    other_forms: Sequence[tuple[float, float]] = ()  # Both times of slower forms, which may compile sooner.


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def steady(work: Callable[[], Any], repeats: int = 3) -> Timing:
    """The median of some calls, after a first one that compiles and gives the result."""
    first, result = timed(work)
    seconds = statistics.median(timed(work)[0] for _ in range(repeats))
    return Timing(seconds, max(first - seconds, 0), np.ravel(result).tolist())


def difference(result: list[float], reference: list[float]) -> float:
    """The largest error, as a share of the reference's largest value."""
    return float(np.abs(np.subtract(result, reference)).max() / np.abs(reference).max())


def images(count: int, size: int = 84) -> np.ndarray:
    return np.random.RandomState(0).randint(256, size=(count, size, size, 3), dtype=np.uint8)


def attributes() -> np.ndarray:
    return np.random.RandomState(0).rand(WAY, 312).astype(np.float32)


def features() -> tuple[np.ndarray, np.ndarray]:
    random, labels = np.random.RandomState(0), np.arange(CLASSES["test"]).repeat(IMAGES_PER_CLASS)
    centres = 0.2 * random.standard_normal((CLASSES["test"], 640))
    return (centres[labels] + random.standard_normal((len(labels), 640))).astype(np.float32), labels


def _blotches(folder: Path) -> dict[str, np.ndarray]:
    """8×8 images [class, image, 8, 8, 3] for each split, which depend on the class vectors that it saves."""
    random = np.random.RandomState(0)
    traits = random.standard_normal((sum(CLASSES.values()), 12))
    np.save(folder / "vectors.npy", 0.1 * traits @ random.standard_normal((12, 300)))
    means = traits.reshape(-1, 1, 2, 2, 3).repeat(4, 2).repeat(4, 3)
    noise = random.standard_normal((len(means), IMAGES_PER_CLASS, 8, 8, 3))
    pixels = (128 + 20 * means + 45 * noise).clip(0, 255).astype(np.uint8)
    return dict(zip(CLASSES, np.split(pixels, np.cumsum(list(CLASSES.values()))[:-1]), strict=True))


def small_dataset(folder: Path) -> Path:
    """miniImageNet's sizes with tiny images, for the rows that start from features."""
    if not (root := folder / "small").exists():
        root.mkdir()
        for split, pixels in _blotches(folder).items():
            rows = np.arange(pixels[..., 0, 0, 0].size).reshape(pixels.shape[:2])
            members = {f"{split}{index:02d}": row for index, row in enumerate(rows)}
            content = {"image_data": pixels.reshape(-1, 8, 8, 3), "class_dict": members}
            (root / f"mini-imagenet-cache-{split}.pkl").write_bytes(pickle.dumps(content))
    return root


def jpeg_dataset(folder: Path) -> Path:
    """60,000 JPEG files of 84 pixels, unless `--data` has linked the real ones."""
    blotches = _blotches(folder)
    if not (root := folder / "jpegs").exists():
        for split, classes in blotches.items():
            for label, members in enumerate(classes):
                (place := root / split / f"{split}{label:02d}").mkdir(parents=True)
                for index, image in enumerate(members):
                    Image.fromarray(image).resize((84, 84)).save(place / f"{index:03d}.jpg", quality=90)
    return root
