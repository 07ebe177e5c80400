"""Generated photos, and timing a command that classifies them from its start to its exit."""

import csv
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from tools.bench.work import Timing, steady, timed

COLOURS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "brown", "grey")
USUAL, LARGE = (500, 375), (4000, 3000)
_EACH = {"support": 10, "new": 50}

Command = Callable[[Path, Path, Path | None], list]  # From the new photos, the output and any support.


def write_photos(folder: Path, size: tuple[int, int]) -> Path:
    """Blots of a colour, under enough grain for a camera's file size."""
    root = folder / f"photos{size[0]}"
    grain = Image.fromarray(np.random.RandomState(0).randint(256, size=size[::-1], dtype=np.uint8)).convert("RGB")

    def write(number: int, path: Path) -> None:
        blots = np.random.RandomState(number).randint(-30, 30, (6, 8, 3)) + np.array(
            Image.new("RGB", (8, 6), path.parent.name)
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        image = (
            Image.fromarray(blots.clip(0, 255).astype(np.uint8)).resize(USUAL).resize(size, Image.Resampling.NEAREST)
        )
        Image.blend(image, grain, 0.05).save(path, quality=90)

    if not root.exists():
        paths = [
            root / part / name / f"{index}.jpg"
            for part, each in _EACH.items()
            for name in COLOURS
            for index in range(each)
        ]
        with ThreadPoolExecutor() as pool:
            list(pool.map(write, range(len(paths)), paths))
    return root


def run_module(arguments: list, **environment: str) -> None:
    subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], check=True, stdout=sys.stderr, env=os.environ | environment
    )


def _accuracy(out: Path) -> float:
    rows = list(csv.DictReader(out.read_text().splitlines()))
    return 100 * float(np.mean([row["label"] == Path(row["path"]).parent.name for row in rows]))


def time_all(folder: Path, size: tuple[int, int], command: Command) -> Timing:
    """100 labelled and 500 new photos."""
    root, out = write_photos(folder, size), folder / "predictions.csv"
    seconds, _ = timed(lambda: run_module(command(root / "new", out, root / "support")))
    return Timing(seconds, 0, [_accuracy(out)], "from start to exit")


def time_one(folder: Path, command: Command) -> Timing:
    """Each call gets a photo that no earlier one has seen. Compiled programs are kept, as they are for a user."""
    unseen = iter(sorted((write_photos(folder, USUAL) / "new/blue").iterdir()))
    (new := folder / "one/blue").mkdir(parents=True, exist_ok=True)

    def predict() -> float:
        shutil.copy(next(unseen), new / "photo.jpg")
        run_module(command(new, folder / "one.csv", None), JAX_ENABLE_COMPILATION_CACHE="true")
        return _accuracy(folder / "one.csv")

    return steady(predict)
