"""Turning logits into probabilities that mean what they say."""

import numpy as np
from jaxtyping import Float, Int

_WRONG_LABELS = 0.02  # A few must not flatten every probability.
_PULL = 2.0  # Toward the head's own scale. Without it a set with no errors would be certain of everything.
_BINS = 10


def softmax(logits: Float[np.ndarray, "n way"]) -> Float[np.ndarray, "n way"]:
    shifted = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def label_cost(logits: Float[np.ndarray, "n way"], labels: Int[np.ndarray, " n"]) -> float:
    """The labels' negative log likelihood."""
    given = softmax(logits)[np.arange(len(labels)), labels]
    return -np.log((1 - _WRONG_LABELS) * given + _WRONG_LABELS / logits.shape[1]).sum()


def fit_temperature(logits: Float[np.ndarray, "n way"], labels: Int[np.ndarray, " n"]) -> float:
    """The divisor of held-out logits that makes their labels likeliest. It is 1 if there are none."""
    if not len(labels):
        return 1.0

    def cost(log_temperature: float) -> float:
        return _PULL * log_temperature**2 / 2 + label_cost(logits / np.exp(log_temperature), labels)

    coarse = min(np.arange(-7, 7.1, 0.5), key=cost)
    return float(np.exp(min(coarse + np.arange(-0.4, 0.41, 0.05), key=cost)))


def calibration_error(confidence: Float[np.ndarray, " n"], right: np.ndarray) -> float:
    """The expected calibration error: the gap between confidence and accuracy, averaged over ten bins."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(confidence))
