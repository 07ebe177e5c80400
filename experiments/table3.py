"""Semantic attention, Table 3: other methods on miniImageNet.

fsljax reproduce table3 --config.data.root=MINIIMAGENET
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("PN", {"model.head": "proto"}, "63.62 ± 0.23 | 78.37 ± 0.21"),
        Row("TADAM", None, "58.56 ± 0.39 | 76.65 ± 0.35"),
        Row("STANet", None, "58.35 ± 0.57 | 71.07 ± 0.39"),
        Row("MetaOptNet", None, "62.64 ± 0.61 | 78.63 ± 0.46"),
        Row("FEAT", {"model.head": "feat"}, "65.38 ± 0.20 | 77.79 ± 0.15", recipes.use_feat),
        Row("LMPNet", None, "62.74 ± 0.11 | 80.23 ± 0.52"),
        Row("FRN", None, "66.45 ± 0.19 | 82.83 ± 0.13"),
        Row("IEPT", None, "67.05 ± 0.44 | 82.90 ± 0.30"),
        Row("RIN", None, "56.92 ± 0.81 | 75.62 ± 0.62"),
        Row("ACAM", None, "66.43 ± 0.57 | 75.74 ± 0.48"),
        Row("AM3 + TRAML", None, "67.10 ± 0.52 | 79.54 ± 0.60"),
        Row("AM3", {"model.head": "am3"}, "67.55 ± 0.24 | 80.22 ± 0.18"),
        Row("Combined", {"model.head": "combined"}, "69.76 ± 0.21 | 81.19 ± 0.18", recipes.choose_alpha),
    ]
    columns = recipes.paper1_columns("miniimagenet")
    note = "Published figures are those of Baran and Cinbis (2022), with ResNet-12."
    return Table("Table 3: the state of the art on miniImageNet, 5-way", columns, rows, note)
