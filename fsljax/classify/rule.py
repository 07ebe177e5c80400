"""How a classifier gets from features to probabilities, and how it is fitted to a support."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from fsljax.base.errors import InputError
from fsljax.base.progress import log
from fsljax.classify.calibration import fit_temperature, label_cost, softmax
from fsljax.classify.encoder import Encoder
from fsljax.classify.run_head import RunHead
from fsljax.classify.support import Support, as_points
from fsljax.models import gaussian_process
from fsljax.models.gaussian_process import Process
from fsljax.models.task import are_sound, unsound_logits

HEAD_CHOICES = ("auto", "run", "gp")
_PRIOR_SPREAD = 2.0  # A run's prior is brought to the size that good names' scores have.
_MOST_REJECTED = 0.005  # Of the support's own kind, if their novelty were normal.


class Decisions(NamedTuple):
    """What fitting settled, beside the process. The defaults describe a classifier of format 1."""

    by_run: bool = True  # The run's head gives the logits, and not the process.
    temperature: float = 1.0
    novelty_limit: float | None = None
    prior_scale: float = 1.0
    prior_helps: float | None = None  # The probability that the class names or vectors say anything.


@dataclasses.dataclass(eq=False)
class Rule:
    encoder: Encoder
    support: Support  # Without copies.
    process: Process | None = None
    decisions: Decisions = Decisions()  # noqa: RUF009 (immutable)

    def logits(self, features: np.ndarray) -> Float[np.ndarray, "n way"]:
        if features.shape[1:] != (shape := self.support.features.shape[1:]):
            raise InputError(f"the classifier has features of shape {shape}, not {features.shape[1:]}")
        logits = self.unchecked_logits(features)
        if not are_sound(logits):  # type: ignore[arg-type]
            raise unsound_logits("for these images")
        return logits

    def unchecked_logits(self, features: np.ndarray) -> Float[np.ndarray, "n way"]:
        """Export traces this and `are_foreign`, so both take JAX's arrays too."""
        if self.decisions.by_run:
            return self._head.logits(features)
        prior = self._prior(features)
        return self.process.logits(as_points(features, self.support.views), prior) if self.process else prior

    def probabilities(self, logits: Float[np.ndarray, "n way"]) -> Float[np.ndarray, "n way"]:
        return softmax(logits / self.decisions.temperature)

    def are_foreign(self, features: np.ndarray, logits: np.ndarray) -> Bool[np.ndarray, " n"]:
        """Unlike all the support. Nothing can be said of an image that goes to a class without photos."""
        if self.process is None or self.decisions.novelty_limit is None:
            return np.zeros(len(features), bool)
        novelty = self.process.novelty(as_points(features, self.support.views))
        best_has_images = (logits - np.where(self.support.counts, 0, np.float32(np.inf))[None]).max(1) == logits.max(1)
        return (novelty > self.decisions.novelty_limit) & best_has_images

    @functools.cached_property
    def held_out(self) -> Float[np.ndarray, "n way"]:
        """The logits of each support image without itself. Those of a class's only image mean nothing."""
        if not self.support.paths:
            return np.zeros((0, len(self.support.classes)))
        return self._head.held_out() if self.decisions.by_run else self._fit_process().held_out

    @property
    def has_peers(self) -> Bool[np.ndarray, " n"]:
        return self.support.counts[self.support.labels] > 1

    @functools.cached_property
    def _head(self) -> RunHead:
        return RunHead(self.encoder, self.support)

    @property
    def _has_prior(self) -> bool:
        is_inductive = not self.encoder.model.head.is_transductive
        return self.support.knowledge.semantics is not None and self.support.features.ndim == 2 and is_inductive

    def _prior(self, features: np.ndarray) -> Float[np.ndarray, "n way"]:
        if not self._has_prior:
            return np.zeros((len(features), len(self.support.classes)), np.float32)
        if self.encoder.has_own_head:
            return self.decisions.prior_scale * self._head.prior(features)
        return as_points(features, self.support.views) @ self._name_axes

    @functools.cached_property
    def _name_axes(self) -> np.ndarray:
        names, support = np.asarray(self.support.knowledge.semantics), self.support
        return gaussian_process.name_axes(names, support.views, beside_images=len(support.paths) > 1)

    def _fit_process(self) -> gaussian_process.Fit:
        support = self.support
        given = (support.labels[:, None] == np.arange(len(support.classes))).astype(np.float32)
        return gaussian_process.fit(support.points, given, self._prior(support.features), support.views)

    @classmethod
    def fit(cls, encoder: Encoder, support: Support, head: str = "auto") -> "Rule":
        """`head` is one of `HEAD_CHOICES`."""
        rule = cls(encoder, support, None, Decisions(by_run=False))
        if head == "run" and not encoder.has_own_head:
            raise InputError("--head=run needs --model with a run that has a head of its own")
        if not support.counts.all() and not rule._has_prior:
            raise InputError("a class without images needs a model that reads names, such as the default one")
        if len(support.paths) < 2:  # The names are all there is.
            return rule
        if not np.isfinite(support.points).all():
            raise unsound_logits("for the labelled images")
        if rule._has_prior and encoder.has_own_head:
            spread = float(rule._prior(support.features).std(0).mean())
            rule.decisions = rule.decisions._replace(prior_scale=_PRIOR_SPREAD / spread if spread > 1e-9 else 0.0)
        fitted = rule._fit_process()
        rule.process, rule.held_out = fitted.process, fitted.held_out
        rule.decisions = rule.decisions._replace(
            novelty_limit=_novelty_limit(fitted.novelty, support),
            prior_helps=float(fitted.prior_helps) if rule._has_prior else None,
        )
        return rule._or_runs_head(head) if encoder.has_own_head and head != "gp" else rule

    def _or_runs_head(self, choice: str) -> "Rule":
        """Class vectors can mislead a head far from its training classes, so a semantic one has to prove itself."""
        counts, is_semantic = self.support.counts, self._has_prior and choice == "auto"
        obstacle = "the classes differ too much in size" if self._head.is_too_uneven else ""
        obstacle = obstacle if counts.all() else "a class has no image"
        if self.encoder.model.head.is_transductive:
            obstacle = "it is transductive, and an image's label would depend on the other images"
        if obstacle and choice == "run":
            raise InputError(f"the run's head cannot be used, because {obstacle}: leave out --head=run")
        if is_semantic and counts.min() == 1:
            obstacle = "a class has too few images to check it on"
        if not obstacle:
            own = Rule(self.encoder, self.support, self.process, self.decisions._replace(by_run=True))
            labels, logits = self.support.labels[self.has_peers], own.held_out[self.has_peers]
            if not are_sound(logits):  # type: ignore[arg-type]
                raise unsound_logits("for the labelled images")
            temperature = fit_temperature(logits, labels)
            if not is_semantic or label_cost(logits / temperature, labels) <= label_cost(self.held_out, labels):
                own.decisions = own.decisions._replace(temperature=temperature, prior_helps=None)
                return own
            obstacle = "it does worse on the labelled images"
        log.info(f"A Gaussian process takes the place of the run's head, because {obstacle}.")
        return self


def _novelty_limit(novelty: Float[np.ndarray, " n"], support: Support) -> float | None:
    """The upper end of a prediction interval for a new image's novelty. Few images make it wide."""
    weights = 1 / support.counts[support.labels]
    weights /= weights.sum()
    count, mean = 1 / (weights**2).sum(), weights @ novelty
    if count < 2.5:
        return None
    spread = max(math.sqrt(weights @ (novelty - mean) ** 2 * (count + 1) / (count - 1)), 0.1 * mean)
    # Novelty has a long tail, and many images leave room to allow for it.
    return float(mean - special.stdtrit(count - 1, min(_MOST_REJECTED, 0.05 / count)) * spread)
