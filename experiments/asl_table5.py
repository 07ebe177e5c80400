"""Paper 2, Table V: the weight α of the attribute loss.

fsljax reproduce asl_table5 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("α = 1", {"asl.loss_weight": 1.0}),
        Row("α = 0", {"asl.loss_weight": 0.0}),
        Row("α = 0.1", {"asl.loss_weight": 0.1}),
        Row("α = 0.5", {"asl.loss_weight": 0.5}),
        Row("α = 2", {"asl.loss_weight": 2.0}),
        Row("α = 10", {"asl.loss_weight": 10.0}),
    ]
    columns = recipes.asl_columns()
    note = "ASL's own tables are not at hand, so its published cells are empty. The values are our choice."
    return Table("ASL, Table V: the attribute loss's weight, 5-way", columns, rows, note)
