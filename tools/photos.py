"""Measures the default classifier on tasks of real photos, through the command line.

    python -m tools.photos FOLDER [--tasks birds,steel] [--shots 1,4,16]

FOLDER holds TASK/{support,query}/CLASS/. Draw k of n shots takes the support files k·n to k·n + n − 1. A rejected
query counts as wrong. `python -m tools.photo_rivals` runs the other methods on the same draws.
"""

import argparse
import collections
import contextlib
import csv
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsljax.classify.calibration import calibration_error
from fsljax.data.benchmarks import name_of
from fsljax.formats.delimited import to_csv
from fsljax.main import main

_MOST_DRAWS, _NOISE_SEEDS = 8, 3


class Draw(NamedTuple):
    classes: list[str]
    files: list[Path]
    labels: np.ndarray  # As given.
    truths: np.ndarray


def files_by_class(folder: Path) -> dict[str, list[Path]]:
    return {child.name: sorted(child.iterdir()) for child in sorted(folder.iterdir())}


def draws(task: Path, shot: int, *, noisy: bool = False) -> Iterator[Draw]:
    """With `noisy`, a quarter of all labels, picked at random, go to another class at random."""
    by_class = files_by_class(task / "support")
    way, count = len(by_class), min(_MOST_DRAWS, min(map(len, by_class.values())) // shot)
    truths = np.arange(way).repeat(shot)
    for number in range(count):
        files = [path for paths in by_class.values() for path in paths[number * shot : (number + 1) * shot]]
        for seed in range(_NOISE_SEEDS if noisy else 1):
            random, labels = np.random.default_rng([number, seed]), truths.copy()
            wrong = random.permutation(len(labels))[: len(labels) // 4 * noisy]
            labels[wrong] = (labels[wrong] + random.integers(1, way, len(wrong))) % way
            yield Draw(list(by_class), files, labels, truths)


def average_precision(doubts: np.ndarray, is_wrong: np.ndarray) -> float:
    ranked = is_wrong[np.argsort(-doubts, kind="stable")]
    return float((ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked].mean())


def run(command: str, draw: Draw, *arguments: object, names: list[str] | None = None) -> list[dict[str, str]]:
    """The rows that the command writes. The draw is laid out as a user's folder would be."""
    with tempfile.TemporaryDirectory() as scratch:
        support, out = Path(scratch, "support"), Path(scratch, "out.csv")
        for name in draw.classes:
            (support / name).mkdir(parents=True)
        for index, (file, label) in enumerate(zip(draw.files, draw.labels, strict=True)):
            (support / draw.classes[label] / f"{index:05d}{file.suffix}").symlink_to(file.resolve())
        flags = [f"--support={support}"] if command == "predict" else [str(support)]
        if names:
            Path(scratch, "names.csv").write_bytes(to_csv(["class", "name"], zip(draw.classes, names, strict=True)))
            flags.append(f"--names={scratch}/names.csv")
        with contextlib.redirect_stdout(io.StringIO()):
            if main([command, "--exact", *flags, f"--out={out}", *map(str, arguments)]):
                raise SystemExit(f"{command} failed")
        return list(csv.DictReader(out.read_text(encoding="utf-8").splitlines()))


def are_right(rows: list[dict[str, str]]) -> np.ndarray:
    return np.array([row["label"] == Path(row["path"]).parent.name for row in rows])


def measure(task: Path, others: list[Path], shots: list[int]) -> Iterator[tuple[str, float]]:
    query = task / "query"
    for shot in shots:
        for number, draw in enumerate(draws(task, shot)):
            rows = run("predict", draw, query, *others)
            own = [row for row in rows if Path(row["path"]).is_relative_to(query)]
            rejected = np.array([row["label"] == "none of these" for row in rows])
            confidence = np.array([float(row["probability"]) for row in own])
            yield f"accuracy, {shot} shots", 100 * are_right(own).mean()
            yield f"calibration error, {shot} shots", calibration_error(confidence, are_right(own))
            yield f"own queries rejected, {shot} shots", 100 * rejected[: len(own)].mean()
            yield f"others' queries rejected, {shot} shots", 100 * rejected[len(own) :].mean() if others else np.nan
            shuffled = np.random.default_rng(number % 2).permutation(list(map(name_of, draw.classes))).tolist()
            yield f"names shuffled, {shot} shots", 100 * are_right(run("predict", draw, query, names=shuffled)).mean()
        for draw in draws(task, shot, noisy=True) if shot > 1 else ():
            yield f"wrong labels, {shot} shots", 100 * are_right(run("predict", draw, query)).mean()
            if shot == max(shots):
                rows = sorted(run("audit", draw), key=lambda row: Path(row["path"]).name)
                doubts = np.array([float(row["doubt"]) for row in rows])
                yield f"precision of doubt, {shot} shots", average_precision(doubts, draw.labels != draw.truths)


def print_means(by_task: dict[str, Iterator[tuple[str, float]]]) -> None:
    table: dict[str, dict[str, list[float]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for task, measured in by_task.items():
        for row, value in measured:
            table[row][task].append(value)
    print("|", " | ".join(["", *by_task, "mean"]), "|\n|" + " --- |" * (len(by_task) + 2))
    for row, values in sorted(table.items(), key=lambda item: item[0].partition(",")[0]):
        means = [np.mean(values[task]) for task in by_task]
        digits = 3 if row.startswith(("calibration", "precision")) else 1
        print("|", " | ".join([row, *(f"{value:.{digits}f}" for value in [*means, np.mean(means)])]), "|")


def read_options(description: str | None) -> tuple[list[Path], list[int]]:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", default="birds,objects,satellite,steel")
    parser.add_argument("--shots", default="1,4,16")
    options = parser.parse_args()
    return [options.folder / name for name in options.tasks.split(",")], list(map(int, options.shots.split(",")))


if __name__ == "__main__":
    tasks, shots = read_options(__doc__)
    print_means({task.name: measure(task, [each / "query" for each in tasks if each != task], shots) for task in tasks})
