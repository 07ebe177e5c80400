"""Runs simple and published methods on the draws and features of tools/photos.py. It needs the bench extra.

    python -m tools.photo_rivals FOLDER [--tasks birds,steel] [--shots 1,4,16]

Each method gets, for each task and shot, the settings that did best on the other tasks' queries at that shot. So it is
tuned as a careful user could tune it, and never on the queries that it is scored on. None of them rejects a query.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from fsljax.classify.classifier import Classifier
from fsljax.classify.encoder import Encoder
from fsljax.classify.support import as_points
from tools.photos import Draw, average_precision, draws, files_by_class, print_means, read_options

_DINOV2 = 384  # The first features are its own, and the others SigLIP's.


class Problem(NamedTuple):
    support: np.ndarray  # Both models' unit features, joined and scaled to length 1.
    labels: np.ndarray
    query: np.ndarray
    truths: np.ndarray
    names: np.ndarray  # Unit text vectors, placed so that a product with the features is SigLIP's cosine.

    @property
    def one_hot(self) -> np.ndarray:
        return np.eye(len(self.names))[self.labels]


def kernel(rows: np.ndarray, columns: np.ndarray, beta: float) -> np.ndarray:
    return np.exp(-beta * (1 - rows @ columns.T))


def names_alone(problem: Problem) -> Iterator[np.ndarray]:
    yield problem.query @ problem.names.T


def logistic_regression(problem: Problem) -> Iterator[np.ndarray]:
    for strength in (10, 100, 1000):
        model = LogisticRegression(C=strength, max_iter=300).fit(problem.support, problem.labels)
        scores = np.zeros((len(problem.query), len(problem.names)))
        scores[:, model.classes_] = model.predict_proba(problem.query)
        yield scores


def tip_adapter(problem: Problem) -> Iterator[np.ndarray]:
    """Zhang et al. (2022)."""
    for beta in (1, 3, 10, 20, 40, 80):
        cached = kernel(problem.query, problem.support, beta) @ problem.one_hot
        yield from (100 * problem.query @ problem.names.T + alpha * cached for alpha in 3.0 ** np.arange(14))


def gda(problem: Problem) -> Iterator[np.ndarray]:
    """Wang et al. (2024). With one shot there is no scatter, and a floor keeps the precision finite."""
    count, dim = problem.support.shape
    means = problem.one_hot.T @ problem.support / problem.one_hot.sum(0).clip(1)[:, None]
    deviations = problem.support - means[problem.labels]
    scatter = deviations.T @ deviations
    weights = dim * np.linalg.solve(scatter + max(scatter.trace() / (count - 1), 1e-3) * np.eye(dim), means.T)
    linear = problem.query @ weights - (means.T * weights).sum(0) / 2
    yield from (100 * problem.query @ problem.names.T + alpha * linear for alpha in 10.0 ** np.arange(-6, 2.1, 0.5))


def proker(problem: Problem) -> Iterator[np.ndarray]:
    """Bendou et al. (2025). The names' scale is tuned too, since SigLIP's cosines are smaller than CLIP's."""
    for beta, strength in itertools.product((0.3, 1, 3, 10), (0.003, 0.01, 0.03, 0.1, 0.3, 1)):
        within = kernel(problem.support, problem.support, beta) / strength + np.eye(len(problem.support))
        across = np.linalg.solve(within, kernel(problem.support, problem.query, beta) / strength).T
        for names in (scale * problem.names for scale in (1, 3, 10, 20)):
            yield problem.query @ names.T + across @ (problem.one_hot - problem.support @ names.T)


METHODS = {
    "names alone": names_alone,
    "logistic regression": logistic_regression,
    "Tip-Adapter": tip_adapter,
    "GDA": gda,
    "ProKeR": proker,
}


@functools.cache
def _encoder() -> Encoder:
    return Encoder.for_classifying(None, for_features=False)


@functools.cache
def _embedded(task: Path) -> tuple[dict[Path, np.ndarray], np.ndarray]:
    files, classes = sorted(task.glob("*/*/*")), list(files_by_class(task / "support"))
    features = [row for batch in _encoder().embed(list(map(str, files))) for row in batch.features.values()]
    names = np.array(Classifier.fit(classes=classes).support.knowledge.semantics)
    names = np.pad(names / np.linalg.norm(names, axis=1, keepdims=True), ((0, 0), (_DINOV2, 0)))
    return dict(zip(files, as_points(np.stack(features), _encoder().views) / 2**0.5, strict=True)), names * 2**0.5


def problem_of(task: Path, draw: Draw) -> Problem:
    (points, names), queries = _embedded(task), files_by_class(task / "query")
    truths = np.repeat(np.arange(len(queries)), list(map(len, queries.values())))
    support, query = (np.stack([points[file] for file in files]) for files in (draw.files, sum(queries.values(), [])))  # noqa: RUF017
    return Problem(support, draw.labels, query, truths, names)


@functools.cache
def accuracies(method: Callable, task: Path, shot: int, noisy: bool) -> np.ndarray:
    """For each of the method's settings."""
    problems = [problem_of(task, draw) for draw in draws(task, shot, noisy=noisy)]
    return 100 * np.mean([[(each.argmax(1) == one.truths).mean() for each in method(one)] for one in problems], 0)


def measure(task: Path, others: list[Path], shots: list[int]) -> Iterator[tuple[str, float]]:
    for (name, method), noisy, shot in itertools.product(METHODS.items(), (False, True), shots):
        if not (noisy and shot == 1):
            best = np.mean([accuracies(method, other, shot, noisy) for other in others], 0).argmax()
            yield f"{name}, {shot} shots{', wrong labels' * noisy}", accuracies(method, task, shot, noisy)[best]
    for draw, strength in itertools.product(draws(task, max(shots), noisy=True), (10, 100)):
        model, problem = LogisticRegression(C=strength, max_iter=300), problem_of(task, draw)
        held_out = cross_val_predict(model, problem.support, draw.labels, cv=5, method="predict_proba")
        for rule in ("self_confidence", "normalized_margin"):
            doubts = -get_label_quality_scores(draw.labels, held_out, method=rule)
            yield f"precision of cleanlab, {rule}, C={strength}", average_precision(doubts, draw.labels != draw.truths)


if __name__ == "__main__":
    tasks, shots = read_options(__doc__)
    print_means({task.name: measure(task, [each for each in tasks if each != task], shots) for task in tasks})
