"""Paper 2, Table III: the ablation.

fsljax reproduce asl_table3 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("ASL", {"model.attention": "asl"}),
        Row("No attribute predictor", {"asl.predictor": False}),
        Row("No channel attention", {"asl.channel": False}),
        Row("No spatial attention", {"asl.spatial": False}),
        Row("Attention without attributes", {"asl.attributes": False}),
        Row("Neither predictor nor attention", {"model.attention": "none"}),
    ]
    columns = recipes.asl_columns()
    note = "ASL's own tables are not at hand, so its published cells are empty."
    return Table("ASL, Table III: each module removed, 5-way", columns, rows, note)
