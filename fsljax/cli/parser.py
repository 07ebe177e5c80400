"""The commands and their flags."""

import argparse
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

    add = command(experiments.evaluate, settings=True, hosts=True)
    add("workdir", type=Path, metavar="RUN")
    add("--config", help="the config file that registers the run's head or backbone, if that is your own")

    add = command(experiments.reproduce, settings=True, hosts=True)
    add("table", metavar="TABLE", help="table1 to table8, asl_table1 to asl_table5, or a file with get_table()")
    add("--config", help="an experiment whose recipe replaces the paper's, such as mini_conv4")
    add("--workdir", type=Path, default=Path("runs/tables"), help="shared by all tables (default: %(default)s)")
    add("--seeds", type=_positive, default=1, help="how many seeds to average")
    add("--columns", default="", help="run only the columns whose label contains this")

    add = command(experiments.report)
    add("folder", type=Path, metavar="DIR", help="the workdir of a run or of tables")

    add = command(experiments.inspect, settings=True)
    add("root", metavar="ROOT")
    add("--out", type=Path, help=f"a file, or - for standard output (default: {experiments.CONTACT_SHEET})")

    def classifying(run: Any, out: str) -> Any:
        added = command(run)
        added("--out", type=Path, help=f"a file, or - for standard output (default: {out})")
        added("--model", help="a run, or a pretrained backbone's name or folder (default: DINOv2-small)")
        added("--config", help="the config file that registers the model's head or backbone, if that is your own")
        added("--labels", metavar="CSV", help="a table of filename,label, in place of the subfolders' names")
        added("--names", metavar="CSV", help="for a semantic head: class with name or description")
        added("--semantics", metavar="FILE", help="for a semantic head: class vectors, GloVe's file, or glove")
        added("--attributes", metavar="CSV", help="for a run that was trained on attributes: a row for each class")
        return added

    labelled = "one folder of images for each class, or a flat folder with a CSV of filename,label"
    add = classifying(images.predict, images.PREDICTIONS)
    add("images", nargs="+", metavar="IMAGES_OR_FOLDERS")
    add("--support", type=Path, metavar="DIR", help=labelled)
    add("--classifier", type=Path, metavar="FILE", help="what `fsljax fit` saved, in place of --support")
    add("--top", type=_positive, default=1, metavar="K", help="also write the next likeliest labels")
    add("--threshold", type=float, default=0.0, metavar="P", help="below this probability, answer 'none of these'")
    classifying(images.fit, images.CLASSIFIER)("--support", type=Path, required=True, metavar="DIR", help=labelled)
    add = classifying(images.audit, images.AUDIT)
    add("support", type=Path, metavar="DIR", help=labelled)
    add("--gallery", type=Path, metavar="FILE", help="the page of pictures (default: beside --out, as .html)")

    command(cache.cache)("--clear", action="store_true", help="remove every entry that no job is writing")
    return parser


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
