"""ASL, Table IV: kernel sizes in the pyramid spatial attention.

fsljax reproduce asl_table4 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("3, 5, 7, 9", {"asl.kernels": (3, 5, 7, 9)}, "82.12 | 89.65"),
        Row("3, 5, 7", {"asl.kernels": (3, 5, 7)}, "80.78 | 87.99"),
        Row("5, 7, 9", {"asl.kernels": (5, 7, 9)}, "80.89 | 88.33"),
        Row("3", {"asl.kernels": (3,)}, "80.65 | 86.61"),
        Row("5", {"asl.kernels": (5,)}, "80.49 | 87.05"),
        Row("7", {"asl.kernels": (7,)}, "78.30 | 86.69"),
        Row("9", {"asl.kernels": (9,)}, "76.37 | 86.03"),
    ]
    return Table("ASL, Table IV: kernel sets, 5-way", recipes.asl_columns(), rows, recipes.ASL_NOTE)
