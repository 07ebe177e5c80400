"""Decoding and resizing. Worker processes import this file, so it stays free of JAX."""

import contextlib
import hashlib
import importlib.util
import io
import math
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from fsljax.base.batching import results_in_order, thread_pool
from fsljax.base.errors import InputError, missing_extra
from fsljax.base.progress import progress
from fsljax.data.pixels import MOST_PIXELS, as_seen, from_array


class Boxed(NamedTuple):
    """A rectangle in an image file."""

    path: str
    left: float
    top: float
    width: float
    height: float


Encoded = str | bytes | np.ndarray  # A path, a file's content, or RGB pixels.

# Pillow knows more, but some of its readers start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
_BATCH_BYTES = 4 << 20
_DRAFT_MARGIN = 1.5  # A JPEG that is decoded small keeps so many times the pixels a side that resizing will.
_PROCESSES_FROM = 4_000  # Images. Below this, starting processes costs more than threads lose.


class Method(NamedTuple):
    """The shorter side goes to `margin` times the size, and the centre is cut out."""

    margin: float = 92 / 84
    squeezes: bool = False  # Both sides do.
    resample: int = Image.Resampling.BILINEAR
    rounds_down: bool = False  # The cut's offset, as transformers does. torchvision takes the nearest even number.
    keeps_exact: bool = True  # An image that has the size already is used as it is.


METHODS = {  # By their names in `data.resize`.
    "crop": Method(),
    "squeeze": Method(squeezes=True),
    "whole": Method(1, squeezes=True),
    "dinov2": Method(256 / 224, resample=Image.Resampling.BICUBIC, rounds_down=True, keeps_exact=False),
}


class Resize(NamedTuple):
    """How an image becomes a square of `size` pixels."""

    size: int
    method: Method = METHODS["crop"]

    def __call__(self, image: Image.Image) -> Image.Image:
        size, method, (width, height) = self.size, self.method, image.size
        if width == height == size and method.keeps_exact:
            return image
        side = round(size * method.margin)
        width, height = (side if method.squeezes else side * length // min(image.size) for length in image.size)
        if width * height > MOST_PIXELS:
            raise ValueError(f"at {image.width}×{image.height} pixels it is too thin to resize")
        left, top = ((int if method.rounds_down else round)((length - size) / 2) for length in (width, height))
        return image.resize((width, height), method.resample).crop((left, top, left + size, top + size))


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [n, size, size, 3]
    sizes: np.ndarray  # [n, 2]: width and height before resizing
    hashes: np.ndarray  # uint64 [n], of the pixels
    problems: dict[int, str]  # Why the image at that position is unreadable. Its pixels are zero.


def starts_as_image(path: str) -> bool:
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def open_image(encoded: Encoded | Boxed, least_side: int = 0) -> Image.Image:
    """With `least_side`, a large JPEG is decoded at a half, a quarter or an eighth of its size, but not below that."""
    if isinstance(encoded, Boxed):
        image, (_, left, top, width, height) = open_image(encoded.path), encoded
        return image.crop((max(left, 0), max(top, 0), min(left + width, image.width), min(top + height, image.height)))
    if isinstance(encoded, np.ndarray):
        return as_seen(from_array(encoded))
    content = encoded if isinstance(encoded, bytes) else _read(encoded)
    image = _open_file(content)
    if least_side and image.width * image.height <= MOST_PIXELS:
        image.draft(None, (least_side, least_side))
    return as_seen(image, reopen=lambda: _open_file(content))


def _read(path: str) -> bytes:
    with io.FileIO(path) as file:  # A Path and a buffer are slow beside decoding a small image.
        return file.readall()


def _open_file(content: bytes) -> Image.Image:
    if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftyphevc"):
        if not importlib.util.find_spec("pillow_heif"):
            raise missing_extra("HEIC", "heic")
        import pillow_heif

        return pillow_heif.HeifImageFile(io.BytesIO(content))
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("it is not an image" if content else "it is empty") from None


def decode(items: Sequence[Encoded | Boxed], resize: Resize, exact: bool = True) -> Decoded:
    least_side = 0 if exact else math.ceil(_DRAFT_MARGIN * resize.size * resize.method.margin)
    pixels = np.zeros((len(items), resize.size, resize.size, 3), np.uint8)
    sizes, problems = np.ones((len(items), 2), np.int32), {}
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MOST_PIXELS is the limit here.
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # About malformed EXIF.
    for position, item in enumerate(items):
        try:
            if (
                isinstance(item, np.ndarray)
                and (item.shape, item.dtype) == (pixels.shape[1:], np.uint8)
                and resize.method.keeps_exact
            ):
                pixels[position], sizes[position] = item, resize.size
                continue
            image = open_image(item, least_side)
            pixels[position], sizes[position] = np.asarray(resize(image)), image.size
        except Exception as error:  # Pillow's readers raise many kinds.
            problems[position] = str(error) or type(error).__name__
    return Decoded(pixels, sizes, hashes_of(pixels), problems)


def hashes_of(items: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(item.data).digest()[:8] for item in items), np.uint64)


def decode_in_batches(
    item_at: Callable[[int], Encoded | Boxed], count: int, resize: Resize, *, exact: bool = True
) -> Iterator[Decoded]:
    """Decodes on every core, and yields the batches in order. Only a few are in memory at a time."""
    import loky  # Unlike multiprocessing's, its workers do not run the user's script again.

    cores = loky.cpu_count()
    size = max(1, min(_BATCH_BYTES // (3 * resize.size**2), math.ceil(count / cores)))
    in_processes = count >= _PROCESSES_FROM and not isinstance(item_at(0), np.ndarray)
    batches = ([item_at(index) for index in range(start, min(start + size, count))] for start in range(0, count, size))
    with thread_pool(cores) as threads, progress("decoding", count) as bar:
        pool = threads
        if in_processes:
            pool = loky.get_reusable_executor(cores, initializer=_follow_parent, initargs=(os.getpid(),))
        try:
            for decoded in results_in_order(
                (pool.submit(decode, batch, resize, exact) for batch in batches), 3 * cores
            ):
                bar.update(len(decoded.pixels))
                yield decoded
        except KeyboardInterrupt:
            if in_processes:
                pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
            raise


def _follow_parent(parent: int) -> None:
    """In a worker: leaves Ctrl-C to the parent, and ends when the parent has, however that ended."""
    import psutil

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def unreadable(name: str, problem: str) -> InputError:
    return InputError(f"cannot read the image {name}: {problem}. Replace it or remove it")
