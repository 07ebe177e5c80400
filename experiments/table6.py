"""Semantic attention, Table 6: 15-way episodes, in training and in testing.

fsljax reproduce table6 --config.data.root=MINIIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("PN", {"model.head": "proto"}, "45.64 ± 0.43 | 37.42 ± 0.10 | 63.47 ± 0.28 | 58.40 ± 0.08"),
        Row("AM3", {"model.head": "am3"}, "49.23 ± 0.44 | 39.10 ± 0.10 | 66.06 ± 0.30 | 60.27 ± 0.08"),
        Row(
            "Combined",
            {"model.head": "combined"},
            "55.24 ± 0.35 | 43.54 ± 0.09 | 66.91 ± 0.28 | 59.72 ± 0.08",
            recipes.choose_alpha,
        ),
    ]
    columns = recipes.paper1_columns("miniimagenet", way=15, splits=("val", "test"))
    note = "Published figures are those of Baran and Cinbis (2022), with ResNet-12."
    return Table("Table 6: 15-way classification", columns, rows, note)
