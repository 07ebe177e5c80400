"""A measured table as text: Markdown, LaTeX and CSV."""

import dataclasses
import re
from typing import Any

from fsljax.config.migrations import chosen_in
from fsljax.formats.delimited import to_csv

Record = dict[str, Any]

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "α": r"$\alpha$",
    "×": r"$\times$",
    "−": "$-$",
    "†": r"$^\dagger$",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end it would open an argument.
    "*": "{*}",
}
_TRANSDUCTIVE = "†"
_MATHS = re.compile(r"(\$[^$]+\$)")
_NUMBERS = ("accuracy", "ci95", "gain", "gain_ci95")
_CSV_COLUMNS = ("method", "column", *_NUMBERS, "against", "cost", "published", "val", "test_seconds", "transductive")


@dataclasses.dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    best: frozenset[tuple[int, int]] = frozenset()  # Rows and columns.

    def __str__(self) -> str:
        return to_markdown(self)

    _repr_markdown_ = __str__  # For notebooks.


def _cell(record: Record, column: str, row: Record) -> Record:
    return record["measured"].get(column, {}).get("cells", {}).get(row["label"], {})


def _measured_text(cell: Record) -> str:
    if "accuracy" not in cell:
        return cell.get("text", "")
    chosen = [
        f" ({name} {'/'.join(f'{value:g}' for value in dict.fromkeys(values))})"
        for name, values in chosen_in(cell).items()
    ]
    return f"{cell['accuracy']:.2f} ± {cell['ci95']:.2f}{''.join(chosen)}"


def to_grid(record: Record) -> Grid:
    """For each of the paper's columns: measured, gain and published, as far as they exist."""
    rows, columns, best = record["rows"], {}, {}
    for column in record["columns"]:
        cells = [_cell(record, column, row) for row in rows]
        label = record["measured"].get(column, {}).get("label", column)
        if record.get("shows_validation"):
            columns[f"{label}: validation"] = [f"{cell['val']:.2f}" if "val" in cell else "" for cell in cells]
        columns[f"{label}: measured"] = [_measured_text(cell) for cell in cells]
        best[f"{label}: measured"] = _best_rows(cells)
        columns[f"{label}: gain"] = [f"{c['gain']:+.2f} ± {c['gain_ci95']:.2f}" if "gain" in c else "" for c in cells]
        columns[f"{column}: published"] = [row["published"].get(column, "") for row in rows]
    columns = {name: texts for name, texts in columns.items() if any(texts)}
    marked = [any(_cell(record, column, row).get("transductive") for column in record["columns"]) for row in rows]
    labels = [
        row["label"] + " (published only)" * row["cited"] + f" {_TRANSDUCTIVE}" * is_marked
        for row, is_marked in zip(rows, marked, strict=True)
    ]

    measured = record["measured"].values()
    notes = [f"Measured: {setup}." for setup in dict.fromkeys(column["setup"] for column in measured)]
    if references := {cell["against"] for column in measured for cell in column["cells"].values() if "gain" in cell}:
        reference = references.pop() if len(references) == 1 else "the row's own baseline"
        notes.append(f"Gains are over {reference} on the same episodes, with a paired 95% interval.")
    if any(marked):
        notes.append(f"{_TRANSDUCTIVE} Transductive: it sees all of an episode's queries at once.")
    if waiting := [column for column in record["columns"] if column not in record["measured"]]:
        notes.append(f"Not measured: {', '.join(waiting)}.")
    body = [list(line) for line in zip(labels, *columns.values(), strict=True)]
    places = frozenset((row, place) for place, name in enumerate(columns, 1) for row in best.get(name, ()))
    return Grid(record["title"], ["Method", *columns], body, list(filter(None, [*notes, record["note"]])), places)


def _best_rows(cells: list[Record]) -> list[int]:
    """Among the inductive rows, and among the transductive ones. Rows that print the same figure tie."""
    scored = [
        (row, cell.get("transductive", False), round(cell["accuracy"], 2))
        for row, cell in enumerate(cells)
        if "accuracy" in cell
    ]
    return [
        row for row, kind, score in scored if all(score >= other for _, its_kind, other in scored if its_kind == kind)
    ]


def to_markdown(grid: Grid) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|<>*_`\[\]])", r"\\\1", text)

    lines = [f"| {' | '.join(map(escaped, line))} |" for line in [grid.header, ["---"] * len(grid.header), *grid.rows]]
    return "\n".join([f"**{escaped(grid.title)}**", "", *lines, "", escaped(" ".join(grid.notes)), ""])


def to_latex(grid: Grid, *, maths: bool = False) -> str:
    """It needs booktabs and graphicx. With `maths`, what stands between two dollar signs is left to LaTeX."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(letter, f"\\{letter}" if letter in "&%$#_{}" else letter) for letter in text)

    def typeset(text: str) -> str:
        parts = _MATHS.split(text) if maths else [text]
        return "".join(part if index % 2 else escaped(part) for index, part in enumerate(parts))

    def stacked(name: str) -> str:
        return r"\shortstack[r]{" + r"\\".join(map(typeset, name.rsplit(": ", 1))) + "}"

    def line(texts: list[str], row: int) -> str:
        cells = [
            rf"\textbf{{{typeset(text)}}}" if (row, place) in grid.best else typeset(text)
            for place, text in enumerate(texts)
        ]
        return " & ".join(cells) + r" \\"

    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{' '.join(map(typeset, [f'{grid.title}.', *grid.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(grid.header) - 1)}}}",
            r"\toprule",
            " & ".join(map(stacked, grid.header)) + r" \\",
            r"\midrule",
            *(line(texts, row) for row, texts in enumerate(grid.rows)),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def in_each_format(record: Record, name: str, *, maths: bool = False) -> dict[str, bytes]:
    """By file name. The CSV has one line a cell, with numbers as numbers."""
    grid, lines = to_grid(record), []
    for row in record["rows"]:
        for column in record["columns"]:
            cell = _cell(record, column, row)
            values = {key: round(cell[key], 3) for key in (*_NUMBERS, "val", "test_seconds") if key in cell}
            texts = {
                "method": row["label"],
                "column": column,
                "cost": cell.get("text", ""),
                "published": row["published"].get(column, ""),
            }
            lines.append([(cell | values | texts).get(key, "") for key in _CSV_COLUMNS])
    return {
        f"{name}.md": to_markdown(grid).encode(),
        f"{name}.tex": to_latex(grid, maths=maths).encode(),
        f"{name}.csv": to_csv(_CSV_COLUMNS, lines),
    }
