import csv

import numpy as np

COLOURS = {"=red": (200, 30, 30), "<b>grün": (30, 200, 30), "blue sky": (30, 30, 200)}


def blots(colour, count, seed=0):
    return np.clip(np.random.RandomState(seed).normal(colour, 20, (count, 24, 24, 3)), 0, 255).astype(np.uint8)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
