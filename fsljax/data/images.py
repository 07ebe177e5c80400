"""Decoding and resizing. Worker processes import this file, so it stays free of JAX."""

import hashlib
import importlib.util
import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fsljax.batching import results_in_order
from fsljax.errors import InputError, missing_extra
from fsljax.progress import progress


class Boxed(NamedTuple):
    """A rectangle in an image file."""

    path: str
    left: float
    top: float
    width: float
    height: float


Encoded = str | bytes | np.ndarray  # A path, a file's content, or RGB pixels.

MOST_PIXELS = 120_000_000
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif"),
)
# Pillow knows more, but some of its readers start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
_BATCH_BYTES = 4 << 20
_PROCESSES_FROM = 4_000  # Images. Below this, starting processes costs more than threads lose.


class Resize(NamedTuple):
    """How an image becomes a square of `size` pixels.

    Methods: `crop` takes the shorter side to 92/84 of the size and cuts out the centre; `squeeze`
    does so with both sides; `whole` keeps all of the image; `dinov2` is that model's own way.
    """

    size: int
    method: str = "crop"

    @property
    def keeps_exact(self) -> bool:
        """Whether an image that has the size already is used as it is."""
        return self.method != "dinov2"

    def __call__(self, image: Image.Image) -> Image.Image:
        size, (width, height) = self.size, image.size
        if width == height == size and self.keeps_exact:
            return image
        if self.method == "dinov2":
            side, resample = round(size * 256 / 224), Image.Resampling.BICUBIC
        else:
            side, resample = size if self.method == "whole" else round(size * 92 / 84), Image.Resampling.BILINEAR
        if self.method in ("squeeze", "whole"):
            width = height = side
        else:
            width, height = (side * length // min(width, height) for length in (width, height))
        if width * height > MOST_PIXELS:
            raise ValueError(f"at {image.width}×{image.height} pixels it is too thin to resize")
        # transformers rounds the margin down, and torchvision to the nearest even number.
        left, top = ((int if self.method == "dinov2" else round)((length - size) / 2) for length in (width, height))
        return image.resize((width, height), resample).crop((left, top, left + size, top + size))


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [n, size, size, 3]
    sizes: np.ndarray  # [n, 2]: width and height before resizing
    hashes: np.ndarray  # uint64 [n], of the pixels
    problems: dict[int, str]  # Why the image at that position is unreadable. Its pixels are zero.


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not is_clutter(name)


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_dir() and not is_clutter(entry.name))


def find_images(folder: Path | str, _above: tuple[str, ...] = ()) -> list[str]:
    """Every image below `folder`, in sorted order. One with a strange extension counts by its content."""
    real = os.path.realpath(folder)
    if real in _above:  # A link that leads back up.
        return []
    found = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if is_clutter(entry.name):
                continue
            if entry.is_dir():
                found += find_images(entry.path, (*_above, real))
            elif is_image_name(entry.name) or _starts_as_image(entry):
                found.append(entry.path)
    return found


def _starts_as_image(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file():
        return False
    try:
        with Image.open(entry.path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def open_image(encoded: Encoded | Boxed) -> Image.Image:
    if isinstance(encoded, Boxed):
        image, (_, left, top, width, height) = open_image(encoded.path), encoded
        return image.crop((max(left, 0), max(top, 0), min(left + width, image.width), min(top + height, image.height)))
    if isinstance(encoded, np.ndarray):
        if encoded.dtype not in (np.uint8, np.uint16):
            raise ValueError(f"its pixels are {encoded.dtype}, and must be uint8")
        return as_seen(Image.fromarray(encoded))
    return as_seen(_open_file(encoded if isinstance(encoded, bytes) else Path(encoded).read_bytes()))


def as_seen(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"its {image.width}×{image.height} pixels are over the limit of {MOST_PIXELS:,}")
    image.load()  # Only then does a PNG know its metadata.
    if image.format == "TIFF" or not {"exif", "xmp"}.isdisjoint(image.info):
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
        image = Image.fromarray(np.clip(np.rint(np.asarray(image) / 257), 0, 255).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its floating-point pixels have no set range, so save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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


def decode(items: Sequence[Encoded | Boxed], resize: Resize) -> Decoded:
    pixels = np.zeros((len(items), resize.size, resize.size, 3), np.uint8)
    sizes, problems = np.ones((len(items), 2), np.int32), {}
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MOST_PIXELS is the limit here.
    for position, item in enumerate(items):
        try:
            if (
                isinstance(item, np.ndarray)
                and (item.shape, item.dtype) == (pixels.shape[1:], np.uint8)
                and resize.keeps_exact
            ):
                pixels[position], sizes[position] = item, resize.size
                continue
            image = open_image(item)
            pixels[position], sizes[position] = np.asarray(resize(image)), image.size
        except Exception as error:  # Pillow's readers raise many kinds.
            problems[position] = str(error) or type(error).__name__
    hashes = np.frombuffer(b"".join(hashlib.sha256(image.data).digest()[:8] for image in pixels), np.uint64)
    return Decoded(pixels, sizes, hashes, problems)


def decode_in_batches(item_at: Callable[[int], Encoded | Boxed], count: int, resize: Resize) -> Iterator[Decoded]:
    """Decodes on every core, and yields the batches in order. Only a few are in memory at a time."""
    import loky  # Unlike multiprocessing's, its workers do not run the user's script again.

    size, cores = max(1, _BATCH_BYTES // (3 * resize.size**2)), loky.cpu_count()
    in_processes = count >= _PROCESSES_FROM and not isinstance(item_at(0), np.ndarray)
    batches = ([item_at(index) for index in range(start, min(start + size, count))] for start in range(0, count, size))
    with ThreadPoolExecutor(cores) as threads, progress("decoding", count) as bar:
        pool = loky.get_reusable_executor(cores) if in_processes else threads
        for decoded in results_in_order((pool.submit(decode, batch, resize) for batch in batches), 3 * cores):
            bar.update(len(decoded.pixels))
            yield decoded


def unreadable(name: str, problem: str) -> InputError:
    return InputError(f"cannot read the image {name}: {problem}. Replace it or remove it")
