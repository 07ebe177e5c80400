"""The commands and their flags."""

import argparse
import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from fsljax import __version__
from fsljax.base.errors import InputError
from fsljax.cli import cache, experiments, images

_OVERRIDES = "Any setting can be replaced with --config.KEY=VALUE, as in --config.episode.shot=1."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fsljax", description="Few-shot image classification guided by class semantics.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(run: Any, *, settings: bool = False, hosts: bool = False) -> Any:
        epilog = _OVERRIDES if settings else None
        added = subparsers.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, epilog=epilog, allow_abbrev=False
        )
        added.set_defaults(run=run, **{"overrides": {}} if settings else {})
        if hosts:
            added.add_argument(
                "--distributed", action="store_true", help="join the other hosts of a pod or a Slurm job"
            )
        return added.add_argument

    add = command(experiments.train, settings=True, hosts=True)
    add("--config", required=True, help="a config file, or a shipped experiment such as demo")
    add("--workdir", type=Path, help="default: a folder under runs/, named after the config and its overrides")

    def on_a_run(run: Any, *, hosts: bool = False) -> Any:
        added = command(run, settings=True, hosts=hosts)
        added("workdir", type=Path, metavar="RUN")
        added("--config", help="the config file that registers the run's head or backbone, if that is your own")
        return added

    def making_a_table(run: Any) -> Any:
        added = command(run, settings=True, hosts=True)
        added("--workdir", type=Path, default=Path("runs/tables"), help="shared by all tables (default: %(default)s)")
        added("--seeds", type=_positive, default=1, help="how many seeds to average")
        return added

    on_a_run(experiments.evaluate, hosts=True)
    add = on_a_run(experiments.episodes)
    add("--out", type=Path, required=True, metavar="FILE", help="a CSV, or - for standard output")

    add = making_a_table(experiments.reproduce)
    add(
        "table",
        metavar="TABLE",
        help="table1 to table8, asl_table1 to asl_table5, baselines, or a file with get_table()",
    )
    add("--config", help="an experiment whose recipe replaces the paper's, such as mini_conv4")
    add("--columns", default="", help="run only the columns whose label contains this")

    add = making_a_table(experiments.sweep)
    add("--config", required=True, help="a config file, or a shipped experiment such as demo")
    add("--over", type=_values, action="append", default=[], metavar="KEY=A,B", help="a setting's values; repeatable")

    add = command(experiments.report)
    add("folder", type=Path, metavar="DIR", help="the workdir of a run or of tables")
    add("--maths", "--math", action="store_true", help="in LaTeX, keep a label's $...$ as a formula")

    add = command(experiments.inspect, settings=True)
    add("root", metavar="ROOT")
    add("--out", type=Path, help=f"a file, or - for standard output (default: {experiments.CONTACT_SHEET})")

    _add_image_commands(command)
    command(cache.cache)("--clear", action="store_true", help="remove every entry that no job is writing")
    return parser


def _add_image_commands(command: Any) -> None:
    labelled = "one folder of images for each class, or a flat folder with a CSV of filename,label"
    table, saved = "a table of filename,label, in place of the subfolders' names", "what `fsljax fit` saved"
    answering = "give a class even to an image that is unlike all the labelled ones"

    def writing(run: Any, out: str) -> Any:
        added = command(run)
        added("--out", type=Path, help=f"a file, or - for standard output (default: {out})")
        added("--config", help="the config file that registers the model's head or backbone, if that is your own")
        return added

    def fitting(run: Any, out: str, *, optional_support: bool = True) -> Any:
        added = writing(run, out)
        added("--support" if optional_support else "support", type=Path, metavar="DIR", help=labelled)
        if optional_support:
            added("--classes", type=_names, metavar="NAMES", help="classes that have no photo, as in cat,dog")
        added("--model", help="a run, or a pretrained backbone's name or folder (default: dinov2+siglip)")
        added(
            "--head", choices=("run", "gp"), help="for a run: its own head, or the Gaussian process (default: chosen)"
        )
        added("--exact", action="store_true", help="decode every pixel, and on a CPU compute in float32 (slower)")
        added("--labels", metavar="CSV", help=table)
        added("--names", metavar="CSV", help="class with name or description, in place of the labels' own words")
        added("--semantics", metavar="FILE", help="for a semantic head: class vectors, GloVe's file, or glove")
        added("--attributes", metavar="CSV", help="for a run that was trained on attributes: a row for each class")
        return added

    add = fitting(images.predict, images.PREDICTIONS)
    add("images", nargs="+", metavar="IMAGES_OR_FOLDERS")
    add("--classifier", type=Path, metavar="FILE", help=f"{saved}, in place of --support")
    add("--format", choices=("csv", "jsonl"), help="default: csv, unless --out ends in .jsonl")
    add("--top", type=_positive, default=1, metavar="K", help="also write the next likeliest labels")
    add("--threshold", type=float, default=0.0, metavar="P", help="below this probability, answer 'none of these'")
    add("--always-answer", action="store_true", help=answering)

    add = fitting(images.fit, images.CLASSIFIER)
    add("--classifier", type=Path, metavar="OLD", help=f"{saved}, to add these photos or classes to")

    add = fitting(images.audit, images.AUDIT, optional_support=False)
    add("--gallery", type=Path, metavar="FILE", help="the page for reviewing (default: beside --out, as .html)")

    add = writing(images.score, images.CONFUSION)
    add("folder", type=Path, metavar="DIR", help=labelled)
    add("--classifier", type=Path, required=True, metavar="FILE", help=saved)
    add("--labels", metavar="CSV", help=table)
    add("--always-answer", action="store_true", help=answering)

    writing(images.export, images.EXPORT)("classifier", type=Path, metavar="CLASSIFIER", help=saved)


def _names(text: str) -> list[str]:
    """As a line of a CSV, so that a name in double quotes may hold a comma."""
    return [
        name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row if name.strip()
    ]


def _values(text: str) -> tuple[str, list[str]]:
    """Commas part the values, except inside a tuple's brackets."""
    key, _, listing = text.partition("=")
    if not listing:
        raise argparse.ArgumentTypeError(f"'{text}' has no values: write it as episode.shot=1,5")
    return key, [value.strip() for value in re.split(r",(?![^()]*\))", listing)]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def take_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    rest, overrides, remaining = [], {}, iter(arguments)
    for argument in remaining:
        if not argument.startswith("--config."):
            rest.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        overrides[key] = value if equals else next(remaining, "--")
        if overrides[key].startswith("--"):
            raise InputError(f"{argument} needs a value, as in {argument}=VALUE")
    return rest, overrides
