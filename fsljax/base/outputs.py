"""Writing the files that users ask for, without losing any other."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from fsljax.base.errors import InputError
from fsljax.base.files import local_path, write_atomically
from fsljax.base.workdirs import is_run_file

STANDARD_OUTPUT = Path("-")
_SIGNATURE_BYTES = 4096


def is_stream(path: Path) -> bool:
    """Whether writing adds to what is there: standard output, a pipe or a device."""
    return is_standard_output(path) or (path.exists() and not path.is_file() and not path.is_dir())


def is_standard_output(path: Path) -> bool:
    """Under any name: the shell may have sent it to a file, which must not be replaced."""
    try:
        return path == STANDARD_OUTPUT or os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):  # No such file, or a notebook's output.
        return False


def has_signature(path: Path, signature: bytes) -> bool:
    """Whether the file starts as one that fsljax wrote."""
    with path.open("rb") as file:
        return signature in file.read(_SIGNATURE_BYTES)


def check_output(path: Path, inputs: Iterable[str | Path] = (), *, signature: bytes | None = None) -> None:
    """Refuses a place where writing would lose something.

    Give a `signature` for a name that the user did not choose: then only our own earlier output is replaced.
    """
    path = local_path(path)
    if path == STANDARD_OUTPUT:
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file")
    if is_stream(path) and not path.is_file():
        return
    if is_run_file(path):
        raise InputError(f"writing {path} would overwrite a file of a run: name another file")
    if not path.exists():
        return
    if any(Path(name).exists() and path.samefile(name) for name in inputs):
        raise InputError(f"writing {path} would overwrite an input: name another file")
    if not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):  # The mode binds root too.
        raise InputError(f"{path} is read-only: name another file, or make it writable")
    if signature and path.stat().st_size and not has_signature(path, signature):
        raise InputError(f"writing {path} would overwrite a file that fsljax did not make: move it, or name another")


def write_output(path: Path, content: bytes) -> None:
    """Streams to pipes and devices. A file, or a link's target, is replaced whole or not at all."""
    path = local_path(path)
    check_output(path)
    if is_standard_output(path):
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    elif is_stream(path):
        path.write_bytes(content)
    else:
        write_atomically(Path(os.path.realpath(path)), content)


def say(out: Path, *lines: str) -> None:
    """Prints a command's summary, on standard error if its output `out` takes standard output."""
    print(*lines, sep="\n", file=sys.stderr if is_standard_output(out) else sys.stdout)
