"""Transductive information maximisation, by gradient descent (Boudiaf et al., NeurIPS 2020)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsljax.models.heads.finetune import Finetune
from fsljax.models.heads.tuned import Choices


class Tim(Finetune):
    """Fine-tuning that also makes each query's prediction sure, and the classes' shares of them even.

    Attributes:
        confidence, balance: the weights of those two entropies, beside 1 for the shots' cross-entropy.
    """

    confidence: Choices
    balance: Choices

    @property
    def is_transductive(self) -> bool:
        return True

    def query_loss(self, logits: Float[Array, "queries way"]) -> Float[Array, ""] | float:
        log_chances = nn.log_softmax(logits)
        chances = jnp.exp(log_chances)
        conditional, shares = -(chances * log_chances).sum(1).mean(), chances.mean(0)
        marginal = -(shares * jnp.log(shares + 1e-12)).sum()
        return self.chosen("confidence") * conditional - self.chosen("balance") * marginal
