import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from fsljax.data.finding import find_images
from fsljax.data.images import _PROCESSES_FROM, METHODS, Resize, decode, open_image
from tests.helpers import ROOT

RAMP = np.linspace(10, 245, 24 * 32).reshape(24, 32).astype(np.uint8)
CLEAN = Image.fromarray(np.stack([RAMP, RAMP[::-1], RAMP // 2], -1))
GREY = Image.fromarray(RAMP)


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def pixels(content):
    decoded = decode([content], Resize(16))
    assert not decoded.problems
    return decoded.pixels[0].astype(int)


def turned(kind, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(CLEAN.rotate(90, expand=True), kind, exif=exif, **options)


def with_transparent_half():
    hidden, shown = np.array(CLEAN.convert("RGBA")), np.array(CLEAN)
    hidden[:12], shown[:12] = 0, 255
    return encoded(Image.fromarray(hidden)), Image.fromarray(shown)


def with_bits(image, bits, dtype=np.uint16):
    return np.rint(np.asarray(image, np.float64) * (2**bits - 1) / 255).astype(dtype)


def colour_png(values):
    """Pillow cannot write 16 bits a colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def plain_tiff(values):
    """Unsigned and uncompressed, in forms that Pillow cannot write."""
    channels = values[0, 0].size
    tags = {256: values.shape[1], 257: len(values), 258: 8 * values.itemsize, 259: 1, 262: 1 + (channels == 3)}
    tags |= {273: 8, 277: channels, 278: len(values), 279: values.nbytes}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return start + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


def with_exif(exif, kind="JPEG"):
    return encoded(CLEAN, kind, exif=b"Exif\0\0" + exif, quality=100, subsampling=0, lossless=True)


def turned_with_a_bad_tag():
    """Its resolution is text, which Pillow reads but cannot write back."""
    entries = struct.pack("<HHII", 0x112, 3, 1, 6) + struct.pack("<HHI4s", 0x11A, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    return encoded(CLEAN.rotate(90, expand=True), "PNG", exif=exif)


DARK = GREY.point(lambda value: value // 20)
VARIANTS = {
    **{
        f"{bits} bits in a grey {kind}": (encoded(Image.fromarray(with_bits(GREY, bits)), kind), GREY.convert("RGB"), 0)
        for bits in (8, 10, 12, 14)
        for kind in ("PNG", "TIFF")
    },
    **{
        f"{bits} bits in {form.__name__}": (form(with_bits(CLEAN, bits)), CLEAN, 0)
        for bits in (10, 12, 16)
        for form in (colour_png, plain_tiff, np.asarray)
    },
    **{
        f"{bits} bits in a 32-bit tiff": (plain_tiff(with_bits(GREY, bits, np.uint32)), GREY.convert("RGB"), 0)
        for bits in (8, 12, 16, 31, 32)
    },
    "signed 32-bit tiff": (encoded(GREY.convert("I"), "TIFF"), GREY.convert("RGB"), 0),
    "float tiff to 255": (encoded(GREY.convert("F"), "TIFF"), GREY.convert("RGB"), 0),
    "float tiff to 1": (encoded(Image.fromarray(RAMP / np.float32(255)), "TIFF"), GREY.convert("RGB"), 0),
    "dark 16-bit png": (encoded(Image.fromarray(with_bits(DARK, 16))), DARK.convert("RGB"), 0),
    **{
        f"{kind} with no exif in its exif": (with_exif(b"rubbish!", kind), CLEAN, 3) for kind in ("JPEG", "PNG", "WEBP")
    },
    "exif cut short": (with_exif(b"II*\0\x08\0\0\0\x09\0\x12"), CLEAN, 3),
    "turned, with a bad tag": (turned_with_a_bad_tag(), CLEAN, 0),
    "avif": (encoded(CLEAN, "AVIF", quality=100, subsampling="4:4:4"), CLEAN, 3),
    "webp": (encoded(CLEAN, "WEBP", lossless=True), CLEAN, 0),
    "tiff": (encoded(CLEAN, "TIFF"), CLEAN, 0),
    "bmp": (encoded(CLEAN, "BMP"), CLEAN, 0),
    "cmyk jpeg": (encoded(CLEAN.convert("CMYK"), "JPEG", quality=100), CLEAN, 3),
    "grey": (encoded(GREY), GREY.convert("RGB"), 0),
    "palette": (encoded(GREY.convert("P")), GREY.convert("RGB"), 0),
    "16-bit png": (encoded(Image.fromarray(RAMP.astype(np.uint16) * 257)), GREY.convert("RGB"), 0),
    "16-bit tiff": (encoded(Image.fromarray(RAMP.astype(np.uint16) * 257), "TIFF"), GREY.convert("RGB"), 0),
    "transparent": (*with_transparent_half(), 0),
    "turned jpeg": (turned("JPEG", quality=100, subsampling=0), CLEAN, 3),
    "turned png": (turned("PNG"), CLEAN, 0),
    "turned tiff": (turned("TIFF"), CLEAN, 0),
    "turned webp": (turned("WEBP", lossless=True), CLEAN, 0),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_real_files_give_the_clean_pixels(name):
    content, clean, tolerance = VARIANTS[name]
    assert np.abs(pixels(content) - pixels(encoded(clean))).max() <= tolerance


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(CLEAN, exif=exif)
    assert np.array_equal(open_image(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_evaluation_resizing():
    wide = Image.fromarray(np.random.RandomState(0).randint(256, size=(150, 200, 3), dtype=np.uint8))
    bilinear = Image.Resampling.BILINEAR
    assert np.array_equal(Resize(84)(wide), wide.resize((122, 92), bilinear).crop((19, 4, 103, 88)))
    assert np.array_equal(Resize(84, METHODS["squeeze"])(wide), wide.resize((92, 92), bilinear).crop((4, 4, 88, 88)))
    exact = wide.crop((0, 0, 84, 84))
    assert np.array_equal(Resize(84)(exact), exact)


def declared_png(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + encoded(GREY)[24:29]
    return encoded(GREY)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(GREY)[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>quota</html>", "not an image"),
        (encoded(CLEAN, "EPS"), "not an image"),
        (encoded(CLEAN.resize((200, 200)), "JPEG")[:900], "truncated"),
        (declared_png(12_000, 12_000), "over the limit"),
        (declared_png(90_000, 90_000), "exceeds limit"),
        (encoded(Image.new("L", (900_000, 1))), "too thin"),
        (encoded(Image.fromarray(RAMP - np.int32(99)), "TIFF"), "from -89 to 146 have no set range"),
    ],
    ids=range(8),
)
def test_a_bad_image_is_named_and_its_neighbour_still_decodes(content, cause):
    decoded = decode([content, encoded(CLEAN)], Resize(16))
    assert list(decoded.problems) == [0]
    assert cause in decoded.problems[0]
    assert np.array_equal(decoded.pixels[1], pixels(encoded(CLEAN)))


def test_heic_needs_its_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "'.[heic]'" in decode([b"\0\0\0\x18ftypheic" + bytes(40)], Resize(16)).problems[0]


def test_heic_decodes_with_its_extra():
    content = io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(CLEAN).save(content, quality=-1, chroma=444)
    assert np.abs(pixels(content.getvalue()) - pixels(encoded(CLEAN))).max() <= 3


def test_finding_skips_clutter_and_loops(tmp_path):
    wanted = ["a b/deep/é 猫.JPG", "no_extension", "png.jpeg", "wrong.dat"]
    for name in [*wanted, ".DS_Store", "._png.jpeg", "__MACOSX/x.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encoded(CLEAN))
    (tmp_path / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "a b" / "up").symlink_to(tmp_path)
    assert find_images(tmp_path) == [str(tmp_path / name) for name in wanted]


def test_worker_processes_decode_in_order_for_a_script_without_a_main_guard(tmp_path):
    for shade in range(7):
        Image.new("RGB", (20, 20), (shade,) * 3).save(tmp_path / f"{shade}.png")
    (tmp_path / "script.py").write_text(
        "from fsljax.data import images\n"
        "batches = images.decode_in_batches(lambda n: f'{n % 7}.png', images._PROCESSES_FROM, images.Resize(64))\n"
        "print(*(shade for batch in batches for shade in batch.pixels[:, 0, 0, 0]))\n"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ended.stderr == ""
    assert ended.stdout.split() == [str(number % 7) for number in range(_PROCESSES_FROM)]


def test_a_large_jpeg_that_is_decoded_small_looks_the_same_and_stands_upright():
    blots = np.random.RandomState(0).randint(256, size=(12, 16, 3), dtype=np.uint8)
    (exif := Image.Exif())[274] = 6
    Image.fromarray(blots).resize((1600, 1200)).save(content := io.BytesIO(), "JPEG", quality=95, exif=exif)
    exact, quick = (decode([content.getvalue()], Resize(84), exact) for exact in (True, False))
    assert (exact.sizes.tolist(), quick.sizes.tolist()) == ([[1200, 1600]], [[150, 200]])
    assert np.abs(exact.pixels.astype(int) - quick.pixels).mean() < 1.5
