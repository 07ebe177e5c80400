"""Paper 2, Table IV: kernel sizes in the pyramid spatial attention.

fsljax reproduce asl_table4 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("3, 5, 7, 9", {"asl.kernels": (3, 5, 7, 9)}),
        Row("3, 5, 7", {"asl.kernels": (3, 5, 7)}),
        Row("3, 5", {"asl.kernels": (3, 5)}),
        Row("3", {"asl.kernels": (3,)}),
        Row("5", {"asl.kernels": (5,)}),
        Row("7", {"asl.kernels": (7,)}),
        Row("9", {"asl.kernels": (9,)}),
    ]
    columns = recipes.asl_columns()
    note = "ASL's own tables are not at hand, so its published cells are empty. The sets are our choice."
    return Table("ASL, Table IV: kernel sets, 5-way", columns, rows, note)
