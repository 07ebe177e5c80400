"""The command line: flags in, one call out."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from fsljax import __version__, commands
from fsljax.errors import InputError

_OVERRIDES = "Any setting can be replaced with --config.KEY=VALUE, as in --config.episode.shot=1."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fsljax", description="Few-shot image classification guided by class semantics.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(run: Any, *, settings: bool = False) -> Any:
        epilog = _OVERRIDES if settings else None
        added = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__, epilog=epilog, allow_abbrev=False)  # fmt: skip
        added.set_defaults(run=run, **{"overrides": {}} if settings else {})
        return added.add_argument

    add = command(commands.train, settings=True)
    add("--config", required=True, help="a config file, or a shipped experiment such as demo")
    add("--workdir", type=Path, help="default: a folder under runs/, named after the config and its overrides")
    add("--distributed", action="store_true", help="join the other hosts of a TPU pod or a Slurm job")

    add = command(commands.evaluate, settings=True)
    add("workdir", type=Path, metavar="RUN")
    add("--config", help="the config file that registers the run's head, if that is your own")
    add("--distributed", action="store_true", help="join the other hosts of a TPU pod or a Slurm job")
    return parser


def _take_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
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


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        rest, overrides = _take_overrides(sys.argv[1:] if arguments is None else arguments)
        if rest and rest[0].startswith(("--config", "--workdir", "--distributed")):
            rest.insert(0, "train")
        options = vars(_parser().parse_args(rest or ["--help"]))
        if overrides:
            if "overrides" not in options:
                raise InputError(f"{rest[0]} takes no --config.KEY settings (see fsljax {rest[0]} --help)")
            options["overrides"] = overrides
        return options.pop("run")(**options) or 0
    except (InputError, OSError) as error:
        print("fsljax: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(stop, "number", 2)


if __name__ == "__main__":
    sys.exit(main())
