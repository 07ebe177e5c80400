"""A measured table as text: Markdown, LaTeX and CSV."""

import re
from typing import Any, NamedTuple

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
}


class Grid(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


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
    rows, columns = record["rows"], {}
    for column in record["columns"]:
        cells = [_cell(record, column, row) for row in rows]
        label = record["measured"].get(column, {}).get("label", column)
        columns[f"{label}: measured"] = [_measured_text(cell) for cell in cells]
        columns[f"{label}: gain"] = [f"{c['gain']:+.2f} ± {c['gain_ci95']:.2f}" if "gain" in c else "" for c in cells]
        columns[f"{column}: published"] = [row["published"].get(column, "") for row in rows]
    columns = {name: texts for name, texts in columns.items() if any(texts)}
    labels = [row["label"] + (" (published only)" if row["cited"] else "") for row in rows]

    measured = record["measured"].values()
    notes = [f"Measured: {setup}." for setup in dict.fromkeys(column["setup"] for column in measured)]
    if references := {cell["against"] for column in measured for cell in column["cells"].values() if "gain" in cell}:
        reference = references.pop() if len(references) == 1 else "the row's own baseline"
        notes.append(f"Gains are over {reference} on the same episodes, with a paired 95% interval.")
    if waiting := [column for column in record["columns"] if column not in record["measured"]]:
        notes.append(f"Not measured: {', '.join(waiting)}.")
    body = [list(line) for line in zip(labels, *columns.values(), strict=True)]
    return Grid(record["title"], ["Method", *columns], body, [*notes, record["note"]] if record["note"] else notes)


def to_markdown(grid: Grid) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|<>*_`\[\]])", r"\\\1", text)

    lines = [f"| {' | '.join(map(escaped, line))} |" for line in [grid.header, ["---"] * len(grid.header), *grid.rows]]
    return "\n".join([f"**{escaped(grid.title)}**", "", *lines, "", escaped(" ".join(grid.notes)), ""])


def to_latex(grid: Grid) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(letter, f"\\{letter}" if letter in "&%$#_{}" else letter) for letter in text)

    header, *rows = (" & ".join(map(escaped, line)) + r" \\" for line in [grid.header, *grid.rows])
    caption = escaped(" ".join([f"{grid.title}.", *grid.notes]))
    opening = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{l{'r' * (len(grid.header) - 1)}}}"]
    return "\n".join([*opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def in_each_format(record: Record, name: str) -> dict[str, bytes]:
    """By file name. The CSV has one line a cell, with numbers as numbers."""
    grid, numbers = to_grid(record), ("accuracy", "ci95", "gain", "gain_ci95")
    lines = []
    for row in record["rows"]:
        for column in record["columns"]:
            cell = _cell(record, column, row)
            values = [round(cell[key], 3) if key in cell else "" for key in numbers]
            lines.append(
                [
                    row["label"],
                    column,
                    *values,
                    cell.get("against", ""),
                    cell.get("text", ""),
                    row["published"].get(column, ""),
                ]
            )
    return {
        f"{name}.md": to_markdown(grid).encode(),
        f"{name}.tex": to_latex(grid).encode(),
        f"{name}.csv": to_csv(["method", "column", *numbers, "against", "cost", "published"], lines),
    }
