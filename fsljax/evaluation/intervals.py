"""Accuracies with their 95% intervals, in percent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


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


def with_seeds(ci95: float, by_seed: Sequence[float]) -> float:
    """Widens the interval over episodes by Student's over the seeds' means. The two errors are independent."""
    if len(by_seed) < 2:
        return ci95
    from scipy.special import stdtrit

    standard_error = np.std(by_seed, ddof=1) / np.sqrt(len(by_seed))
    return float(np.hypot(ci95, stdtrit(len(by_seed) - 1, 0.975) * standard_error))


def estimate_over_seeds(accuracies: Float[np.ndarray, "seeds episodes"]) -> Estimate:
    mean = estimate(accuracies.mean(0))
    return mean._replace(ci95=with_seeds(mean.ci95, (100 * accuracies.mean(1, dtype=np.float64)).tolist()))
