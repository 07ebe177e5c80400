"""ASL, Table V: the weight α of the attribute loss.

fsljax reproduce asl_table5 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("α = 1", {"asl.loss_weight": 1.0}, "82.12 | 89.65"),
        Row("α = 0", {"asl.loss_weight": 0.0}, "76.93 | 83.60"),
        Row("α = 0.001", {"asl.loss_weight": 0.001}, "77.85 | 85.91"),
        Row("α = 0.01", {"asl.loss_weight": 0.01}, "78.25 | 86.61"),
        Row("α = 0.1", {"asl.loss_weight": 0.1}, "80.24 | 87.69"),
        Row("α = 0.5", {"asl.loss_weight": 0.5}, "80.45 | 87.15"),
        Row("α = 2", {"asl.loss_weight": 2.0}, "79.01 | 86.62"),
    ]
    return Table("ASL, Table V: the attribute loss's weight, 5-way", recipes.asl_columns(), rows, recipes.ASL_NOTE)
