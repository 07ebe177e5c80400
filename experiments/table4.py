"""Semantic attention, Table 4: other methods on tieredImageNet.

fsljax reproduce table4 --config.data.root=TIEREDIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("PN", {"model.head": "proto"}, "67.58 ± 0.22 | 84.71 ± 0.19"),
        Row("Relation Net", None, "54.48 ± 0.93 | 71.32 ± 0.78"),
        Row("MAML", None, "51.67 ± 1.81 | 70.30 ± 0.08"),
        Row("MetaOptNet", None, "65.99 ± 0.72 | 81.56 ± 0.63"),
        Row("LEO", None, "66.33 ± 0.05 | 81.44 ± 0.09"),
        Row("FEAT", {"model.head": "feat"}, "70.53 ± 0.22 | 84.71 ± 0.15", recipes.use_feat),
        Row("LMPNet", None, "70.21 ± 0.15 | 79.45 ± 0.17"),
        Row("FRN", None, "71.16 ± 0.22 | 86.01 ± 0.15"),
        Row("IEPT", None, "72.24 ± 0.50 | 86.73 ± 0.34"),
        Row("ACAM", None, "67.89 ± 0.69 | 79.23 ± 0.52"),
        Row("AM3", {"model.head": "am3"}, "72.60 ± 0.21 | 84.59 ± 0.15"),
        Row("Combined", {"model.head": "combined"}, "72.69 ± 0.21 | 85.24 ± 0.16", recipes.choose_alpha),
    ]
    columns = recipes.paper1_columns("tieredimagenet")
    note = "Published figures are those of Baran and Cinbis (2022), with ResNet-12."
    return Table("Table 4: the state of the art on tieredImageNet, 5-way", columns, rows, note)
