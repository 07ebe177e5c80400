"""Semantic attention, Table 1: the ablation. Run it once for each data set, with the same workdir.

fsljax reproduce table1 --config.data.root=MINIIMAGENET_OR_TIEREDIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("PN, from AM3's paper", None, "56.52 ± 0.45 | 74.28 ± 0.20 | 58.47 ± 0.64 | 78.41 ± 0.41"),
        Row("AM3, from its paper", None, "65.21 ± 0.30 | 75.20 ± 0.27 | 67.23 ± 0.34 | 78.95 ± 0.22"),
        Row("PN", {"model.head": "proto"}, "63.62 ± 0.23 | 78.37 ± 0.21 | 67.58 ± 0.22 | 84.71 ± 0.17"),
        Row("AM3", {"model.head": "am3"}, "67.55 ± 0.24 | 80.22 ± 0.18 | 72.60 ± 0.21 | 84.59 ± 0.18"),
        Row(
            "Sample attention",
            {"model.head": "sample"},
            "67.55 ± 0.24 | 79.93 ± 0.17 | 72.60 ± 0.21 | 85.02 ± 0.16",
            recipes.choose_alpha,
        ),
        Row(
            "Feature attention",
            {"model.head": "feature"},
            "69.76 ± 0.21 | 79.84 ± 0.15 | 72.69 ± 0.20 | 84.24 ± 0.16",
            recipes.choose_alpha,
        ),
        Row(
            "Combined",
            {"model.head": "combined"},
            "69.76 ± 0.21 | 81.19 ± 0.18 | 72.69 ± 0.20 | 85.29 ± 0.17",
            recipes.choose_alpha,
        ),
    ]
    columns = recipes.paper1_columns("miniimagenet", "tieredimagenet")
    note = "Published figures are those of Baran and Cinbis (2022), with ResNet-12."
    return Table("Table 1: sample, feature and combined attention, 5-way", columns, rows, note)
