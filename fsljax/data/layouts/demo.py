"""A synthetic data set, drawn by code. Each class is one combination of four attributes.

As in photographs, an image does not show every trait of its class: each is sometimes replaced
by a random one. One image is therefore a poor guide to a class, and its description a good one.
"""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fsljax.base.errors import InputError
from fsljax.base.files import digest
from fsljax.data.source import Keyed, Listing, Source

_SIZE = 32
_IMAGES_PER_CLASS = 40
_CLASSES = {"train": range(60), "val": range(60, 80), "test": range(80, 100)}
_CHANCE_OF_RANDOM_TRAIT = 0.2

_COLOURS = {
    "red": (220, 50, 47), "yellow": (235, 200, 40), "green": (60, 180, 75),
    "cyan": (60, 200, 220), "blue": (60, 90, 230), "purple": (190, 70, 210),
}  # fmt: skip
_GROUNDS = {"night": (25, 25, 45), "soil": (95, 65, 40), "moss": (45, 85, 60), "fog": (135, 135, 140)}
_SHAPES: dict[str, Callable[..., np.ndarray]] = {  # Each is at most 1 inside the shape.
    "disc": np.hypot,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) / 0.85,
    "triangle": lambda x, y: np.maximum(y / 0.75, (abs(x) * 1.8 - y) / 1.1),
    "cross": lambda x, y: np.maximum(np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y)) / 0.35),
    "ring": lambda x, y: abs(np.hypot(x, y) - 0.78) / 0.27,
}
_PATTERNS = {  # Brightness.
    "plain": lambda x, y: np.ones_like(x),
    "striped": lambda x, y: 0.72 + 0.38 * np.sin(13 * y),
    "barred": lambda x, y: 0.72 + 0.38 * np.sin(13 * x),
}
_TRAITS = [list(_PATTERNS), list(_COLOURS), list(_SHAPES), list(_GROUNDS)]


def open_demo(seed_text: str) -> Source:
    if seed_text and not seed_text.isdigit():
        raise InputError(f"data.root=demo:{seed_text} needs a whole number as its seed, as in demo:7")
    seed = int(seed_text or 0) % 2**32
    combinations = list(itertools.product(*_TRAITS))
    classes = [combinations[index] for index in np.random.RandomState(seed).permutation(len(combinations))[:100]]
    ids = ["{}_{}_{}_on_{}".format(*traits) for traits in classes]

    def read(split: str) -> Listing:
        members = [index for index in _CLASSES[split] for _ in range(_IMAGES_PER_CLASS)]
        random = np.random.RandomState([seed, members[0]])
        images = np.stack([_draw(classes[index], random) for index in members])
        return Listing([ids[index] for index in members], [f"{split}/{n}" for n in range(len(members))], images)

    def attributes() -> Keyed:
        names = [name for group in _TRAITS for name in group]
        return Keyed("the demo", ids, np.array([[name in traits for name in names] for traits in classes], "f"), names)

    state = digest(seed, Path(__file__).read_text(encoding="utf-8"))
    return Source("the synthetic demo", tuple(_CLASSES), state, read, attributes, synthetic=True)


def _draw(traits: tuple[str, ...], random: np.random.RandomState) -> np.ndarray:
    pattern, colour, shape, ground = (
        group[random.randint(len(group))] if random.rand() < _CHANCE_OF_RANDOM_TRAIT else trait
        for trait, group in zip(traits, _TRAITS, strict=True)
    )
    rows, columns = np.mgrid[:_SIZE, :_SIZE] - (_SIZE - 1) / 2 + random.uniform(-4, 4, (2, 1, 1))
    angle, radius = random.uniform(-0.3, 0.3), random.uniform(8, 12)
    x = (columns * np.cos(angle) + rows * np.sin(angle)) / radius
    y = (rows * np.cos(angle) - columns * np.sin(angle)) / radius
    cover = np.clip((1 - _SHAPES[shape](x, y)) * 8 + 0.5, 0, 1)[..., None]
    figure = _PATTERNS[pattern](x, y)[..., None] * (_COLOURS[colour] + random.normal(0, 18, 3))
    image = cover * figure + (1 - cover) * (_GROUNDS[ground] + random.normal(0, 10, 3))
    return np.clip(image * random.uniform(0.8, 1.15) + random.normal(0, 8, image.shape), 0, 255).astype(np.uint8)
