"""The Bayesian head with each of its parts removed, on validation episodes.

fsljax reproduce bayes_ablation --config=mini_conv4 --config.data.root=MINIIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Column, Row, Table


def get_table():
    bayes = {"model.head": "bayes"}
    rows = [
        Row("PN", {"model.head": "proto"}),
        Row("Bayesian head", bayes),
        Row("without semantics", {**bayes, "bayes.semantics": False}),
        Row("without neighbours", {**bayes, "bayes.neighbours": False}),
        Row("without borrowed covariances", {**bayes, "bayes.covariances": False}),
        Row("trusting every label", {**bayes, "bayes.rounds": 0}),
        Row("with flip averaging", {**bayes, "model.flip_average": True}),
    ]
    columns = [
        Column(
            label,
            "miniimagenet",
            recipes.paper1("miniimagenet", shot),
            {"episode.shot": shot, "noise.kind": kind},
            "val",
        )
        for label, shot, kind in [
            ("1-shot", 1, "none"),
            ("5-shot", 5, "none"),
            ("5-shot, symmetric noise", 5, "symmetric"),
        ]
    ]
    return Table("The Bayesian head's ablation, 5-way validation accuracy", columns, rows)
