"""Accuracies with their 95% intervals, in percent."""

from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    accuracy: float
    ci95: float
    episodes: int

    def __str__(self) -> str:
        return f"{self.accuracy:.2f} ± {self.ci95:.2f}"


def estimate(accuracies: np.ndarray) -> Estimate:
    """Mean ± 1.96 · std / √n of one accuracy (0 to 1) an episode.

    Give it the differences of two methods on the same episodes for a paired interval.
    """
    percent = 100 * np.asarray(accuracies, np.float64)
    return Estimate(float(percent.mean()), float(1.96 * percent.std() / np.sqrt(len(percent))), len(percent))
