"""The command line: flags in, one call out."""

import io
import multiprocessing.util
import os
import sys
from collections.abc import Sequence

from fsljax.base.errors import InputError
from fsljax.base.files import temporary_folders
from fsljax.cli.parser import make_parser, take_overrides


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Class names may hold what the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        rest, overrides = take_overrides(sys.argv[1:] if arguments is None else arguments)
        if rest and rest[0].startswith(("--config", "--workdir", "--distributed")):
            rest.insert(0, "train")
        options = vars(make_parser().parse_args(rest or ["--help"]))
        if overrides:
            if "overrides" not in options:
                raise InputError(f"{rest[0]} takes no --config.KEY settings (see fsljax {rest[0]} --help)")
            options["overrides"] = overrides
        if options.pop("distributed", False):
            from fsljax.base.hosts import join_hosts

            join_hosts()
        status = options.pop("run")(**options) or 0
        sys.stdout.flush()  # So that a closed pipe shows here.
        return status
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        return _leave(128 + 13, at_once=arguments is None)
    except (InputError, OSError) as error:
        print("fsljax: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return _leave(128 + getattr(stop, "number", 2), at_once=arguments is None)


def _leave(status: int, *, at_once: bool) -> int:
    """An ordinary exit would wait for the compiler and the work under way, and flush a closed pipe again."""
    if at_once:
        temporary_folders.close()
        multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]  # Frees tqdm's and loky's semaphores.
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main())
