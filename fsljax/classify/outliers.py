"""Labelled images that belong to no class. Medians keep outliers of one kind from vouching for each other."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from fsljax.base.batching import split_by_label
from fsljax.classify.copies import usual_distances
from fsljax.classify.support import Support

_OUTLYING = 4.0  # Robust standard deviations.
_MOST_COMPARED = 64  # Of a class's images.
_MOST_STRANGERS = 2000  # Of the images of all classes.
_LEAST_IMAGES = 8


def outlier_chances(support: Support, suggested: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """An outlier is far from its class, and from the class that is suggested for it."""
    labels, judged = support.labels, support.counts[support.labels] > 1
    if judged.sum() < _LEAST_IMAGES or (support.counts > 0).sum() < 2:
        return np.zeros(len(labels))
    floor = 0.1 * usual_distances(support.looks, labels)[0]

    def standardised(values: np.ndarray) -> np.ndarray:
        offsets = values - np.median(values[judged])
        return offsets / max(1.48 * np.median(abs(offsets[judged])), floor, 1e-9)

    remoteness, between_classes = _remoteness(support)
    by_class = split_by_label(remoteness, labels)
    quartile, median = (np.concatenate([[np.quantile(each, q)] * len(each) for each in by_class]) for q in (0.25, 0.5))
    to_all, beyond_all = _distances_to_class(support, suggested, judged)
    # Outliers may be most of a class. Its true members are then the half that lies nearer to the other classes.
    to_half, beyond_half = _distances_to_class(support, suggested, judged & (remoteness <= median))
    by_half = np.minimum(standardised(beyond_half), standardised(remoteness - quartile)) * (to_half > between_classes)
    is_overrun = (np.bincount(labels, by_half > _OUTLYING)[labels] >= support.counts[labels] / 2) & (
        by_half <= _OUTLYING
    )
    scores = np.maximum(standardised(beyond_all) * (to_all > between_classes) * ~is_overrun, by_half)
    return special.expit(3 * (scores - _OUTLYING)) * judged


def _remoteness(support: Support) -> tuple[Float[np.ndarray, " n"], float]:
    """Each image's distance to the nearest few of other classes, and the usual distance between classes."""
    points, labels, nearest, usual = support.looks.features, support.labels, [], []
    for rows in split_by_label(np.arange(len(labels)), labels):
        others = np.flatnonzero(labels != labels[rows[0]])
        distances = np.sort(1 - points[rows] @ points[others[:: len(others) // _MOST_STRANGERS + 1]].T)
        nearest.append(distances[:, :5].mean(1))
        usual.append(np.median(distances))
    return np.concatenate(nearest), float(np.median(usual))


def _distances_to_class(
    support: Support, suggested: Int[np.ndarray, " n"], counted: Bool[np.ndarray, " n"]
) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """The median distance to the `counted` images of the nearer class, and how far that is beyond the class's own."""
    points, labels = support.looks.features, support.labels
    distance, beyond = np.full((2, len(labels)), np.inf)
    for label in np.flatnonzero(np.bincount(labels[counted]) > 1):
        members = np.flatnonzero(counted & (labels == label))
        members = members[:: len(members) // _MOST_COMPARED + 1]
        askers = np.flatnonzero((labels == label) | (suggested == label))
        pairs = np.where(askers[:, None] == members, np.nan, 1 - points[askers] @ points[members].T)
        medians = np.nanmedian(pairs, axis=1)
        distance[askers] = np.minimum(distance[askers], medians)
        beyond[askers] = np.minimum(beyond[askers], medians - np.median(medians[np.isin(askers, members)]))
    return np.nan_to_num(distance, posinf=0), np.nan_to_num(beyond, posinf=0)
