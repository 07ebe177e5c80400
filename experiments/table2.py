"""Semantic attention, Table 2: with and without pretraining.

fsljax reproduce table2 --config.data.root=MINIIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row(
            "PN without pretraining",
            {"model.head": "proto", "pretrain.epochs": 0, "model.init": ""},
            "43.43 ± 0.67 | 43.70 ± 0.24 | 71.90 ± 0.66 | 69.67 ± 0.22",
            recipes.from_scratch,
        ),
        Row(
            "Combined without pretraining",
            {"model.head": "combined", "pretrain.epochs": 0, "model.init": ""},
            "64.55 ± 0.70 | 61.57 ± 0.23 | 72.46 ± 0.68 | 68.78 ± 0.19",
            recipes.from_scratch,
        ),
        Row("PN", {"model.head": "proto"}, "68.73 ± 0.68 | 63.62 ± 0.20 | 80.88 ± 0.67 | 78.37 ± 0.22"),
        Row(
            "Combined",
            {"model.head": "combined"},
            "76.44 ± 0.65 | 69.76 ± 0.21 | 85.02 ± 0.65 | 81.19 ± 0.18",
            recipes.choose_alpha,
        ),
    ]
    columns = recipes.paper1_columns("miniimagenet", splits=("val", "test"))
    note = "Published figures are those of Baran and Cinbis (2022), with ResNet-12."
    return Table("Table 2: the importance of pretraining, 5-way", columns, rows, note)
