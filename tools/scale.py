"""Measures time and private memory on generated data of full size and of a tenth. Linux only.

python tools/scale.py tiered    # ingests 780,000 images in tieredImageNet's .npz layout (35 GB of disk)
python tools/scale.py large     # 600,000 JPEG files, 1,000 classes, 100,000 test episodes (17 GB)
python tools/scale.py predict   # 200 classes, 20,000 query images
"""

import argparse
import contextlib
import io
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SMALL_MODEL = ["--config.model.backbone=conv4", "--config.model.widths=(8,8,8,8)", "--config.model.head=proto"]


def private_bytes(pid: int) -> int:
    """Of a process and its descendants. Mapped files do not count: the system can drop them."""
    total = 0
    with contextlib.suppress(OSError, IndexError):
        total += 1024 * int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(private_bytes(int(child)) for child in children.read_text().split())
    return total


def measure(folder: Path, *arguments: str) -> str:
    environment = {**os.environ, "FSLJAX_CACHE": str(folder / "cache")}
    started, peak = time.monotonic(), 0
    with subprocess.Popen([sys.executable, "-m", "fsljax.main", *arguments], env=environment) as process:
        while process.poll() is None:
            peak = max(peak, private_bytes(process.pid))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
    return f"{time.monotonic() - started:.0f} s, {peak / 2**30:.2f} GiB private"


def write_jpegs(root: Path, classes: int, each: int, seed: int = 0) -> None:
    """Twenty pictures a class, repeated. A counter after the image data makes every file differ."""
    random = np.random.RandomState(seed)
    for label in range(classes):
        (folder := root / f"class{label:04d}").mkdir(parents=True)
        pictures = [io.BytesIO() for _ in range(min(each, 20))]
        for picture in pictures:
            Image.fromarray(random.randint(256, size=(8, 8, 3), dtype=np.uint8)).resize((84, 84)).save(picture, "JPEG")
        for index in range(each):
            (folder / f"{index:04d}.jpg").write_bytes(pictures[index % len(pictures)].getvalue() + b"%d" % index)


def write_episodic_jpegs(folder: Path, each: int) -> None:
    """`data`, with three splits of 20 classes, and their `vectors.npy`."""
    write_jpegs(folder / "all", 60, each)
    for index, members in enumerate(sorted((folder / "all").iterdir())):
        (split := folder / "data" / ("train", "val", "test")[index // 20]).mkdir(parents=True, exist_ok=True)
        members.rename(split / members.name)
    np.save(folder / "vectors.npy", np.random.RandomState(0).rand(60, 300))


def tiered(folder: Path, share: float) -> str:
    random, root = np.random.RandomState(0), folder / "data"
    root.mkdir()
    for split, classes in {"train": 351, "val": 97, "test": 160}.items():
        labels = np.arange(classes).repeat(round(1283 * share))
        pool = random.randint(256, size=(len(labels) // classes, 84, 84, 3), dtype=np.uint8)
        np.savez(root / f"{split}_images.npz", images=np.tile(pool, (classes, 1, 1, 1)))
        (root / f"{split}_labels.pkl").write_bytes(pickle.dumps({"labels": labels}))
    largest = (root / "train_images.npz").stat().st_size / 2**30
    return measure(folder, "inspect", str(root), f"--out={folder}/sheet.png") + f"; largest file {largest:.2f} GiB"


def large(folder: Path, share: float) -> str:
    write_jpegs(folder / "data", round(1000 * share), 600)
    short = [
        "--config.pretrain.epochs=1",
        "--config.pretrain.steps_per_epoch=20",
        "--config.pretrain.validation_episodes=2",
    ]
    np.save(folder / "vectors.npy", np.random.RandomState(0).rand(round(1000 * share), 300))
    inputs = [f"--config.data.root={folder}/data", f"--config.semantics.path={folder}/vectors.npy"]
    tested = [
        "--config.model.head=combined",
        "--config.head.epochs=10",
        f"--config.eval.episodes={round(100_000 * share)}",
    ]
    return measure(folder, "--config=mini_conv4", f"--workdir={folder}/run", *SMALL_MODEL, *short, *inputs, *tested)


def predict(folder: Path, share: float) -> str:
    write_jpegs(folder / "support", 200, 5)
    write_jpegs(folder / "new", 200, round(100 * share), seed=1)
    untrained = ["--config.data.root=demo", "--config.pretrain.epochs=0", "--config.eval.episodes=1"]
    measure(folder, "--config=mini_conv4", f"--workdir={folder}/run", *SMALL_MODEL, *untrained)
    return measure(
        folder,
        "predict",
        f"--support={folder}/support",
        f"--model={folder}/run",
        f"--out={folder}/out.csv",
        f"{folder}/new",
    )


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (tiered, large, predict)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=trials)
    name = parser.parse_args().trial
    for share in (0.1, 1.0):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{name} at {share:.0%}: {trials[name](Path(scratch), share)}", flush=True)
