"""The peers of the heads that need no training, at our first settings: EasyFSL's, and scikit-learn's."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

METHODS = {
    "simpleshot": "SimpleShot",
    "finetune": "Finetune",
    "bdcspn": "BDCSPN",
    "laplacianshot": "LaplacianShot",
    "tim": "TIM",
    "ptmap": "PTMAP",
    "proto": "PrototypicalNetworks",
}


def scores(head: str, support: np.ndarray, query: np.ndarray, **options: Any) -> np.ndarray:
    """For a support of [way, shot, dim], each query's logits or probabilities."""
    labels = torch.arange(len(support)).repeat_interleave(support.shape[1])
    shots, queries = torch.from_numpy(support).flatten(0, 1), torch.from_numpy(query)
    if head == "logistic":
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(**options).fit(normalize(shots), labels).predict_proba(normalize(queries))
    from easyfsl import methods

    if head == "ptmap":
        # EasyFSL lacks the paper's normalising and centring after the power, so that is done here. Its own power of 1
        # would cut off negative values, and a shift avoids that without changing any distance.
        powered = (normalize(part.sign() * (part.abs() + 1e-6).sqrt()) for part in (shots, queries))
        shots, queries = (normalize(part - part.mean(0)) + 1 for part in powered)
        options["power_factor"] = 1.0
    elif head != "proto":
        options["feature_normalization"] = 2
    method = getattr(methods, METHODS[head])(**options)
    method.process_support_set(shots, labels)
    return method(queries).numpy()
