"""ASL, Table II: ASL plugged into three heads.

fsljax reproduce asl_table2 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("ProtoNet", {"model.head": "proto", "model.attention": "none"}, "51.31 | 70.77", against="ProtoNet"),
        Row("ProtoNet + ASL", {"model.head": "proto", "model.attention": "asl"}, "74.82 | 80.15", against="ProtoNet"),
        Row(
            "MatchingNet", {"model.head": "matching", "model.attention": "none"}, "61.16 | 72.86", against="MatchingNet"
        ),
        Row(
            "MatchingNet + ASL",
            {"model.head": "matching", "model.attention": "asl"},
            "69.13 | 74.94",
            against="MatchingNet",
        ),
        Row(
            "RelationNet", {"model.head": "relation", "model.attention": "none"}, "62.45 | 76.11", against="RelationNet"
        ),
        Row(
            "RelationNet + ASL",
            {"model.head": "relation", "model.attention": "asl"},
            "67.02 | 79.73",
            against="RelationNet",
        ),
    ]
    return Table("ASL, Table II: pluggability, 5-way", recipes.asl_columns(usual="conv4"), rows, recipes.ASL_NOTE)
