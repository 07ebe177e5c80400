"""Paper 1's ResNet-12 results on miniImageNet, in pieces that fit a borrowed GPU. Repeat it until it says Done.

    python tools/reproduce_resnet12.py --data MINIIMAGENET_OR_ARCHIVES... --vectors VECTORS.npy --pretrain-epochs 60

It needs neither TensorFlow nor a network. In order: pretraining, the head stage of Tables 1 and 8, and the
whole recipe for Combined at 5-shot and 1-shot. Every later step starts from WORKDIR/backbone, which holds
the pretrained backbone in half precision and in small shards: bring that folder to skip pretraining elsewhere.
Other flags, such as --config.joint.epochs=50, go to every step.
"""

import argparse
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np

from fsljax import weights

SHARD_BYTES = 15 << 20
SECONDS_TO_SAVE = 30


def export_backbone(run: Path, folder: Path) -> None:
    """Only kernels are halved: running variances may exceed half precision's range."""
    shards: list[dict[str, np.ndarray]] = [{}]
    for name, values in weights.flat(weights.backbone_of(weights.read_weights(run / weights.WEIGHTS_FILE)[0])).items():
        values = values.astype(np.float16) if name.endswith("kernel") else values
        if sum(held.nbytes for held in shards[-1].values()) + values.nbytes > SHARD_BYTES - (1 << 16):
            shards.append({})
        shards[-1][name] = values
    partial = folder.with_suffix(".partial")
    for number, shard in enumerate(shards):
        weights.save_weights(partial / f"weights-{number}.safetensors", weights.nested(shard))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--vectors", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/resnet12"))
    parser.add_argument("--pretrain-epochs", type=int, default=500)
    parser.add_argument("--minutes", type=float, default=9, help="the length of a piece")
    options, overrides = parser.parse_known_args()
    deadline, workdir = time.monotonic() + 60 * options.minutes - SECONDS_TO_SAVE, options.workdir
    root, backbone = unpacked(options.data, workdir / "images"), workdir / "backbone"

    def run(name: str, command: list[str], *settings: str) -> None:
        flags = [f"--config.{setting}" for setting in (f"data.root={root}", *settings)]
        process = subprocess.Popen(
            [sys.executable, "-m", "fsljax.main", *command, f"--workdir={workdir / name}", *overrides, *flags]
        )
        try:
            if process.wait(max(deadline - time.monotonic(), 0)):
                sys.exit(process.returncode)
        except subprocess.TimeoutExpired:
            process.terminate()
            process.wait()
            sys.exit(f"This piece ended during {name}. Run the same command again.")

    if not backbone.exists():
        run(
            "pretrained",
            ["--config=mini_5shot"],
            f"pretrain.epochs={options.pretrain_epochs}",
            "model.head=proto",
            "joint.epochs=0",
        )
        export_backbone(workdir / "pretrained", backbone)
    start = f"model.init={backbone}", f"semantics.path={options.vectors}"
    for table in ("table1", "table8"):
        run("tables", ["reproduce", table], *start, "joint.epochs=0")
    for name in ("mini_5shot", "mini_1shot"):
        if not (workdir / name / "results.json").exists():
            run(name, [f"--config={name}"], *start)
    print(f"Done. The results are under {workdir}.")


if __name__ == "__main__":
    main()
