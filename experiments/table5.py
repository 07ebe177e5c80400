"""Semantic attention, Table 5: 10-way episodes, in training and in testing.

fsljax reproduce table5 --config.data.root=MINIIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("PN", {"model.head": "proto"}, "53.61 ± 0.60 | 46.04 ± 0.13 | 70.30 ± 0.39 | 66.03 ± 0.10"),
        Row("AM3", {"model.head": "am3"}, "61.46 ± 0.55 | 51.37 ± 0.12 | 72.92 ± 0.43 | 67.51 ± 0.10"),
        Row(
            "Combined",
            {"model.head": "combined"},
            "62.63 ± 0.50 | 52.22 ± 0.12 | 73.76 ± 0.41 | 67.36 ± 0.10",
            recipes.choose_alpha,
        ),
    ]
    columns = recipes.paper1_columns("miniimagenet", way=10, splits=("val", "test"))
    note = "Published figures are those of Baran and Cinbis (2022), with ResNet-12."
    return Table("Table 5: 10-way classification", columns, rows, note)
