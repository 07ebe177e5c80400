"""Semantic attention, Table 7: parameters and latency. It needs no data.

fsljax reproduce table7
"""

from fsljax import recipes
from fsljax.tables import Column, Row, Table


def get_table():
    rows = [
        Row("AM3", {"model.head": "am3"}, "475,541 | 3 ms | 4 ms"),
        Row("Combined", {"model.head": "combined"}, "345,945 | 17 ms | 19 ms"),
    ]
    columns = [
        Column(label, "miniimagenet", recipes.paper1("miniimagenet", shot), {"episode.shot": shot}, measure)
        for label, shot, measure in [
            ("parameters", 5, "parameters"),
            ("1-shot", 1, "latency"),
            ("5-shot", 5, "latency"),
            ("5-shot, head alone", 5, "head_latency"),
        ]
    ]
    note = "The published times are from an A100. The paper's layers add up to 345,948, not 345,945."
    return Table("Table 7: parameters without the backbone, and one 5-way episode's forward pass", columns, rows, note)
