"""Semantic attention, Table 8: wrong labels in the support, in training and in testing.

fsljax reproduce table8 --config.data.root=MINIIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Column, Row, Table


def get_table():
    rows = [
        Row("PN", {"model.head": "proto"}, "62.61 ± 0.22 | 62.61 ± 0.22"),
        Row("Only sample attention", {"model.head": "sample_only"}, "70.48 ± 0.20 | 70.48 ± 0.20"),
        Row("Only sample attention, at the paper's rate", {"model.head": "sample_only"}, adjust=recipes.use_one_rate),
        Row("Median prototypes", {"model.head": "median"}),
        Row("Similarity-weighted prototypes", {"model.head": "similarity"}),
        Row("Combined", {"model.head": "combined"}),
        Row("Bayesian head", {"model.head": "bayes"}),
    ]
    columns = [
        Column(label, "miniimagenet", recipes.paper1("miniimagenet", 5), {"episode.shot": 5, "noise.kind": kind})
        for label, kind in [
            ("paper's noise", "paper"),
            ("always permuted", "permuted"),
            ("symmetric noise", "symmetric"),
            ("outliers", "outlier"),
            ("clean", "none"),
        ]
    ]
    note = (
        "Published figures are those of Baran and Cinbis (2022), with ResNet-12. It has the first two rows, and one "
        "kind of noise, of which the first two columns are two readings."
    )
    return Table("Table 8: noisy support samples, 5-way 5-shot", columns, rows, note)
