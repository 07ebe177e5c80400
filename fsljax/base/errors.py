"""The one exception that users are meant to see."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path


class InputError(Exception):
    """Bad input. The message is one line that names the cause and the mend.

    >>> try:
    ...     fsljax.load_config("demo", {"episode.shots": 1})
    ... except fsljax.InputError as error:
    ...     print(error)
    there is no setting episode.shots: did you mean episode.shot?
    """


def listed(items: Iterable[object], most: int = 5) -> str:
    """Names the first few items and counts the rest, to keep a message on one line."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def missing_extra(feature: str, extra: str) -> InputError:
    python = ", with Python 3.14" if extra in ("tf", "onnx") and sys.version_info >= (3, 15) else ""
    command = f"pip install '.[{extra}]'"
    return InputError(f"{feature} needs the '{extra}' extra: run {command} in your clone of fsljax{python}")


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a damaged or foreign file makes a parser raise into one clear line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not path.is_file():
            raise InputError(f"{path} does not exist or is not a file") from error
        with path.open("rb") as file:
            is_page = file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html"))
        cause = "it is a web page, so download it again" if is_page else " ".join(str(error).split())
        raise InputError(f"{path} cannot be read as {kind}: {cause or type(error).__name__}") from error
