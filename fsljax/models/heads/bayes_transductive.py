"""The Bayesian head, learning from the unlabelled queries too. docs/bayes.md derives it."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsljax.models.heads.bayes import Bayes, Belief, Evidence
from fsljax.models.heads.tuned import Settings, as_fitted, coordinate_search

_ROUNDS = 5
_CHOICES = {
    "query_tempering": (0.6, 0.3, 1.0),
    "query_weight": (0.5, 0.25, 1.0),  # Of a query, beside 1 for a shot.
    "concentration": (1.0, 0.3, 3.0),  # Of the prior on the classes' shares, over the queries that a class would have.
}


class TransductiveBayes(Bayes):
    """Expectation-maximisation over the queries' labels, and over the classes' shares of them."""

    @property
    def is_transductive(self) -> bool:
        return True

    @nn.nowrap
    def fit(
        self, features: np.ndarray, labels: np.ndarray, semantics: np.ndarray | None, score: Callable[[dict], float]
    ) -> tuple[dict, Settings]:
        """First the inductive head's settings, which are cheaper to try without any rounds."""

        def joined(fitted: dict, settings: Settings, rounds: int) -> dict:
            return fitted | as_fitted({**settings, "query_rounds": rounds})

        first = {name: values[0] for name, values in _CHOICES.items()}
        fitted, inductive = super().fit(features, labels, semantics, lambda fitted: score(joined(fitted, first, 0)))
        settings = coordinate_search(_CHOICES, lambda settings: score(joined(fitted, settings, _ROUNDS)))
        return joined(fitted, settings, _ROUNDS), inductive | settings

    def logits(self, belief: Belief, query: Float[Array, "queries dim"]) -> Float[Array, "queries way"]:
        tempering, weight, concentration = (self.variables["fitted"][name] for name in _CHOICES)
        usual_count = len(query) / len(belief.prior)

        def one_round(_: Array, logits: Float[Array, "queries way"]) -> Float[Array, "queries way"]:
            shares = nn.softmax(logits)
            weights = weight * shares
            everything = Evidence(*map(jnp.add, belief.evidence, Evidence.of(weights, query)))
            others = jax.vmap(everything.without)(query, weights)  # No query may vouch for itself.
            counts = shares.sum(0, keepdims=True) - shares + concentration * usual_count
            return tempering * belief.log_densities(query, others) + jnp.log(counts)

        rounds = self.variables["fitted"]["query_rounds"].astype(int)
        return jax.lax.fori_loop(0, rounds, one_round, tempering * super().logits(belief, query))
