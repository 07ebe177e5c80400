"""ASL, Table I: the main comparison. Run it once for each data set, with the same workdir.

fsljax reproduce asl_table1 --config.data.root=CUB_200_2011_OR_SUN
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("ProtoNet", {"model.attention": "none"}, "53.01 | 71.91 | 68.8 | 76.4 | 57.76 | 79.27"),
        Row("AGAM", {"model.attention": "agam"}, "75.87 | 81.66 | 79.58 | 87.17 | 65.15 | 80.08", recipes.use_agam),
        Row("ASL", {"model.attention": "asl"}, "74.82 | 80.15 | 82.12 | 89.65 | 66.17 | 80.91"),
        Row("ASL after every block", {"model.attention": "asl", "asl.every_block": True}, " | | 83.42 | 90.32"),
    ]
    columns = [
        *recipes.asl_columns("cub", "conv4"),
        *recipes.asl_columns("cub", "resnet12-512"),
        *recipes.asl_columns("sun", "conv4"),
    ]
    return Table("ASL, Table I: CUB and SUN, 5-way", columns, rows, recipes.ASL_NOTE)
