"""An image as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""

import re
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

MOST_PIXELS = 120_000_000

_DEPTHS = (8, 10, 12, 14, 16, 20, 24, 31, 32)  # Bits that cameras and programs store in a wider integer.
_TURNS = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def as_seen(image: Image.Image, reopen: Callable[[], Image.Image] | None = None) -> Image.Image:
    """`reopen` gives the same file again, which 16-bit colour needs."""
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"its {image.width}×{image.height} pixels are over the limit of {MOST_PIXELS:,}")
    layout = "" if image.format == "JPEG" else str(getattr(image, "tile", ""))  # Printing it is slow for a small JPEG.
    is_wide_colour = image.mode in ("RGB", "RGBA") and re.search(r"RGB[AX]?;16", layout)
    image.load()  # Only then does a PNG know its metadata.
    turn = _turn_of(image)
    if is_wide_colour and reopen:
        image = _with_low_bytes(image, reopen())
    elif image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255.
        image = Image.fromarray(to_8_bits(_values_of(image)))
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    if image.format != "TIFF" and {"exif", "xmp"}.isdisjoint(image.info):
        return None
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Malformed metadata raises many kinds, and the picture is sound all the same.
        return None


def _values_of(image: Image.Image) -> np.ndarray:
    values, tags = np.asarray(image), getattr(image, "tag_v2", None)
    is_unsigned = tags is not None and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1
    return values.view(np.uint32) if is_unsigned and values.dtype == np.int32 else values  # Pillow reads them signed.


def _with_low_bytes(high: Image.Image, again: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""
    if np.asarray(high)[..., :3].max() >= 64:  # Over 14 bits are in use, and the high byte is the picture.
        return high

    def swapped(raw_mode: str) -> str:
        return raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")

    again.tile = [  # type: ignore[attr-defined]
        tile._replace(
            args=swapped(tile.args) if isinstance(tile.args, str) else (swapped(tile.args[0]), *tile.args[1:])
        )
        for tile in again.tile  # type: ignore[attr-defined]
    ]
    return from_array(np.asarray(high).astype(np.uint16) << 8 | np.asarray(again))


def from_array(values: np.ndarray) -> Image.Image:
    if values.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"its pixels are {values.dtype}, and must be uint8")
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    if values.shape[2:] == (4,):  # Opacity may have another depth than the colours.
        return Image.fromarray(np.dstack([to_8_bits(values[..., :3]), to_8_bits(values[..., 3])]))
    return Image.fromarray(to_8_bits(values))


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Files do not say how many of their bits are in use, so white is that of the least depth that fits."""
    least, most = values.min(), values.max()
    if not 0 <= least <= most < 2**32:
        raise ValueError(f"its values from {least:g} to {most:g} have no set range, so save it with 8 or 16 bits")
    if values.dtype.kind == "f" and most <= 1:
        white = 1
    elif 255 < most < 2**16 and not (values % 257).any():  # 8 bits stretched to 16, however dark.
        white = 2**16 - 1
    else:
        white = next(2**depth - 1 for depth in _DEPTHS if most < 2**depth)
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)
