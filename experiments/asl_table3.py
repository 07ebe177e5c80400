"""ASL, Table III: the ablation.

fsljax reproduce asl_table3 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("ASL", {"model.attention": "asl"}, "82.12 | 89.65"),
        Row("No attribute predictor", {"asl.predictor": False}, "73.23 | 82.59"),
        Row("No channel attention", {"asl.channel": False}, "69.86 | 86.64"),
        Row("No spatial attention", {"asl.spatial": False}, "79.21 | 87.87"),
        Row("Attention without attributes", {"asl.attributes": False}, "69.98 | 86.48"),
        Row("All-zero attributes", {"asl.zero_attributes": True}, "69.76 | 84.54"),
        Row("Neither predictor nor attention", {"model.attention": "none"}, "69.60 | 79.83"),
    ]
    return Table("ASL, Table III: each module removed, 5-way", recipes.asl_columns(), rows, recipes.ASL_NOTE)
