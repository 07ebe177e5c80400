"""Semantic attention with ResNet-12 on miniImageNet, in pieces that fit a borrowed GPU. Repeat it until it says Done.

    python -m tools.reproduce_resnet12 --data MINIIMAGENET_OR_ARCHIVES... --vectors VECTORS.npy --conv4 CONV4.pth \
        --pretrain-minutes 8

It needs neither TensorFlow nor a network. A bare JAX machine may lack the wheels of ml-collections, loky,
platformdirs and tensorboardX, so bring them. In order:

1. The parity tests, bfloat16 against float32 on the pretrained Conv-4, and the time of a step.
2. Pretraining, for the paper's 500 epochs or for as many as that time allows.
3. The head stage of Tables 1 and 8, and of every other head on balanced queries.
4. The whole recipe for Combined, at 5-shot and 1-shot.

Steps 3 and 4 start from WORKDIR/backbone, which holds the pretrained backbone in half precision and in small shards:
bring that folder to skip steps 1 and 2 elsewhere. WORKDIR/results.json gathers all that has finished.
Other flags, such as --config.joint.epochs=50, go to steps 2 to 4.
"""

import argparse
import json
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsljax.base.workdirs import WEIGHTS_FILE
from fsljax.formats.weights import read_weights, save_weights
from fsljax.models.variables import backbone_of, flat, nested
from tools.gather_results import gather_results

SHARD_BYTES = 15 << 20
SECONDS_TO_SAVE = 30
MOST_PRECISION_GAP = 0.2  # Points of accuracy.
PAPER_EPOCHS, STEPS_PER_EPOCH, VALIDATION_IMAGES = 500, 300, 9600


def export_backbone(run: Path, folder: Path) -> None:
    """Only kernels are halved: running variances may exceed half precision's range."""
    shards: list[dict[str, np.ndarray]] = [{}]
    for name, values in flat(backbone_of(read_weights(run / WEIGHTS_FILE)[0])).items():
        values = values.astype(np.float16) if name.endswith("kernel") else values
        if sum(held.nbytes for held in shards[-1].values()) + values.nbytes > SHARD_BYTES - (1 << 16):
            shards.append({})
        shards[-1][name] = values
    partial = folder.with_suffix(".partial")
    for number, shard in enumerate(shards):
        save_weights(partial / f"weights-{number}.safetensors", nested(shard))
    partial.rename(folder)


def unpacked(sources: list[Path], folder: Path) -> Path:
    if sources[0].is_dir():
        return sources[0]
    if not folder.exists():
        for source in sources:
            with tarfile.open(source) as archive:
                archive.extractall(folder.with_suffix(".partial"), filter="data")
        folder.with_suffix(".partial").rename(folder)
    return folder


class Piece(NamedTuple):
    """Runs commands until its time is up."""

    workdir: Path
    images: Path
    deadline: float

    def python(self, name: str, *arguments: str) -> None:
        """Runs a module, unless an earlier piece has finished it."""
        done, command = self.workdir / f"{name}.done", json.dumps(arguments)
        if done.exists() and done.read_text() == command:
            return
        process = subprocess.Popen([sys.executable, "-m", *arguments], cwd=Path(__file__).parent.parent)
        try:
            if process.wait(max(self.deadline - time.monotonic(), 0)):
                sys.exit(process.returncode)
        except subprocess.TimeoutExpired:
            process.terminate()
            process.wait()
            sys.exit(f"This piece ended during {name}. Run the same command again.")
        done.write_text(command)

    def fsljax(self, name: str, command: list[str], *settings: str, folder: str = "") -> Path:
        run, flags = self.workdir / (folder or name), [f"--config.{setting}" for setting in settings]
        self.python(name, "fsljax.main", *command, f"--workdir={run}", f"--config.data.root={self.images}", *flags)
        return run


def check_device(piece: Piece, conv4: Path) -> None:
    piece.python("parity", "pytest", "tests/test_parity.py")
    accuracies = []
    for precision in ("float32", "bfloat16"):
        settings = f"model.init={conv4}", "model.head=proto", f"model.precision={precision}"
        run = piece.fsljax(f"conv4-{precision}", ["--config=mini_conv4"], *settings)
        accuracies.append(json.loads((run / "results.json").read_text())["test"]["accuracy"])
    if abs(accuracies[0] - accuracies[1]) > MOST_PRECISION_GAP:
        sys.exit(f"float32 gives {accuracies[0]:.2f}% and bfloat16 {accuracies[1]:.2f}%: find the cause first.")


def epochs_that_fit(piece: Piece, minutes: float) -> int:
    piece.python("speed", "tools.tune", "--only", "shipped", f"--json={piece.workdir}/speed.json")
    timings = json.loads((piece.workdir / "speed.json").read_text())["shipped"]
    epoch = STEPS_PER_EPOCH * timings["pretrain"]["seconds"] + VALIDATION_IMAGES * timings["embed"]["seconds"]
    return int(np.clip(60 * minutes / epoch, 1, PAPER_EPOCHS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--vectors", type=Path, required=True)
    parser.add_argument("--conv4", type=Path, required=True, help="pretrained Conv-4 weights")
    parser.add_argument("--workdir", type=Path, default=Path("runs/resnet12"))
    parser.add_argument("--pretrain-minutes", type=float, default=np.inf)
    parser.add_argument("--minutes", type=float, default=9, help="the length of a piece")
    options, overrides = parser.parse_known_args()
    workdir = options.workdir.resolve()
    workdir.mkdir(parents=True, exist_ok=True)
    deadline, backbone = time.monotonic() + 60 * options.minutes - SECONDS_TO_SAVE, workdir / "backbone"
    piece = Piece(workdir, unpacked(options.data, workdir / "images").resolve(), deadline)
    try:
        if not backbone.exists():
            check_device(piece, options.conv4.resolve())
            epochs = epochs_that_fit(piece, options.pretrain_minutes)
            settings = f"pretrain.epochs={epochs}", "model.head=proto", "joint.epochs=0"
            export_backbone(piece.fsljax("pretrained", ["--config=mini_5shot", *overrides], *settings), backbone)
        start = f"model.init={backbone}", f"semantics.path={options.vectors.resolve()}"
        for table in ("table1", "table8"):
            piece.fsljax(table, ["reproduce", table, *overrides], *start, "joint.epochs=0", folder="tables")
        baselines = ["reproduce", "baselines", "--config=mini_5shot", "--columns=even", *overrides]
        piece.fsljax("baselines", baselines, *start, "joint.epochs=0", folder="tables")
        for name in ("mini_5shot", "mini_1shot"):
            piece.fsljax(name, [f"--config={name}", *overrides], *start)
    finally:
        gather_results(workdir, workdir / "results.json")
    print(f"Done. The results are in {workdir / 'results.json'}.")


if __name__ == "__main__":
    main()
