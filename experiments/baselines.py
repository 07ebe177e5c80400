"""Every head on one frozen backbone and the same episodes, with balanced and with imbalanced queries.

    fsljax reproduce baselines --config.data.root=MINIIMAGENET --config.model.init=CONV4.pth

Each head's settings are chosen on the validation classes. docs/baselines.md has the accuracies and the times.
"""

from fsljax import load_config, recipes
from fsljax.tables import Column, Row, Table


def few_weights(config, _benchmark):
    """One to three numbers need no more than a thousand steps."""
    config.head.update(epochs=5, steps_per_epoch=200)


def short_adam(config, _benchmark):
    config.head.update(epochs=10, optimizer="adam", learning_rate=1e-3, weight_decay=0.0)


def usual_alpha(config, _benchmark):
    config.model.alpha = recipes.alphas(config.episode.shot)[0]


def get_table():
    heads = [
        ("PN", "proto", None),
        ("Cosine", "cosine", None),
        ("Median", "median", None),
        ("Similarity", "similarity", None),
        ("MatchingNet", "matching", None),
        ("SimpleShot", "simpleshot", None),
        ("Logistic (RFS)", "logistic", None),
        ("Baseline++", "finetune", None),
        ("R2D2", "ridge", few_weights),
        ("ANIL", "anil", few_weights),
        ("FRN", "frn", few_weights),
        ("RelationNet", "relation", short_adam),
        ("FEAT", "feat", recipes.use_feat),
        ("Gaussian process, without names", "gp", None),
        ("AM3", "am3", None),
        ("Combined", "combined", usual_alpha),
        ("Bayesian head", "bayes", None),
        ("BD-CSPN", "bdcspn", None),
        ("LaplacianShot", "laplacianshot", None),
        ("TIM", "tim", None),
        ("PT-MAP", "ptmap", None),
        ("Transductive Bayesian head", "bayes_transductive", None),
    ]
    rows = [Row(label, {"model.head": head, "gp.names": False}, adjust=adjust) for label, head, adjust in heads]
    nameless = {"model.head": "bayes_transductive", "bayes_transductive.semantics": False}
    rows.append(Row("Transductive Bayesian head, without names", nameless))
    columns = [
        Column(
            f"{shot}-shot {kind}",
            "miniimagenet",
            load_config("mini_conv4"),
            {"episode.shot": shot, "episode.dirichlet": concentration},
        )
        for kind, concentration in [("even", 0.0), ("imbalanced", 2.0)]
        for shot in (1, 5)
    ]
    return Table(
        "Every head, 5-way", columns, rows, "Imbalanced queries follow a Dirichlet(2), as Veilleux et al. (2021)."
    )
