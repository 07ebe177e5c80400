"""Paper 2, Table II: ASL plugged into three heads.

fsljax reproduce asl_table2 --config.data.root=CUB_200_2011
"""

from fsljax import recipes
from fsljax.tables import Row, Table


def get_table():
    rows = [
        Row("ProtoNet", {"model.head": "proto", "model.attention": "none"}, against="ProtoNet"),
        Row("ProtoNet + ASL", {"model.head": "proto", "model.attention": "asl"}, against="ProtoNet"),
        Row("MatchingNet", {"model.head": "matching", "model.attention": "none"}, against="MatchingNet"),
        Row("MatchingNet + ASL", {"model.head": "matching", "model.attention": "asl"}, against="MatchingNet"),
        Row("RelationNet", {"model.head": "relation", "model.attention": "none"}, against="RelationNet"),
        Row("RelationNet + ASL", {"model.head": "relation", "model.attention": "asl"}, against="RelationNet"),
    ]
    columns = recipes.asl_columns()
    note = "ASL's own tables are not at hand, so its published cells are empty."
    return Table("ASL, Table II: pluggability, 5-way", columns, rows, note)
