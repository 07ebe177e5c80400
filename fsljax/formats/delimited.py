"""CSV and TSV tables as people save them, and tables that spreadsheets open safely."""

import contextlib
import csv
import dataclasses
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsljax.base.errors import InputError, listed, reading

_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_END = "\0"  # A last line that no table holds. A quote that is never closed swallows it.


class MissingColumn(InputError):
    """The table is not of the kind that was asked for."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Row]
    delimiter: str

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that the table has, in any letter case."""
        folded = [name.casefold() for name in self.header]
        found = next((name for name in names if name in folded), None)
        if found and folded.count(found) > 1:
            raise InputError(f"{self.path} has two columns called '{found}': remove one")
        return folded.index(found) if found else None

    def column(self, *names: str) -> list[str]:
        """The cells of a column that must be there and be filled in."""
        index = self.find(*names)
        if index is None:
            raise MissingColumn(
                f"{self.path} needs a column '{names[0]}', and has {listed(self.header, 10)}: rename one"
            )
        cells = [row.cells[index] for row in self.rows]
        for row, cell in zip(self.rows, cells, strict=True):
            if not cell:
                raise self.error(row, f"the column '{self.header[index]}' is empty")
            if "\n" in cell:
                raise self.error(row, f"a quote in the column '{self.header[index]}' is not closed on its line")
        return cells

    def keys(self, *names: str) -> list[str]:
        """A column whose cells must all differ."""
        keys = self.column(*names)
        lines: dict[str, int] = {}
        for key, row in zip(keys, self.rows, strict=True):
            if key in lines:
                raise self.error(row, f"'{key}' is already on line {lines[key]}")
            lines[key] = row.line
        return keys

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """These columns as float32, written with decimal points or with decimal commas."""
        cells = [(row, column) for row in self.rows for column in columns]
        self._check_separators([(row, row.cells[column]) for row, column in cells])
        values = [self._number(row, column) for row, column in cells]
        return np.array(values, np.float32).reshape(len(self.rows), len(columns))

    def _check_separators(self, cells: list[tuple[Row, str]]) -> None:
        commas, points = ([(row, text) for row, text in cells if mark in text] for mark in ",.")
        if commas and points:
            row, text = commas[0]
            raise self.error(row, f"'{text}' has a comma, but the table has decimal points: use one kind")
        # Where semicolons part the cells, it is the point that may group thousands.
        mark, unusual = ("point", points) if self.delimiter == ";" else ("comma", commas)
        if unusual and all(_MAY_BE_THOUSANDS.fullmatch(text) for _, text in unusual):
            row, text = unusual[0]
            raise self.error(row, f"the {mark} in '{text}' may mark decimals or thousands: write it the other way")

    def _number(self, row: Row, column: int) -> float:
        try:
            value = float(row.cells[column].replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.nan
        if not abs(value) < 3e38:
            raise self.error(row, f"'{row.cells[column]}' in the column '{self.header[column]}' is not a number")
        return value

    def error(self, row: Row, problem: str) -> InputError:
        return InputError(f"{self.path}, line {row.line}: {problem}")


def read_table(path: Path, key_names: Sequence[str], *, trailing_numbers: bool = False) -> Table:
    """Reads a UTF-8 table. Its header is the first row with a column in `key_names` and one more.

    With `trailing_numbers`, every row may end in numbers that the header does not name.
    """
    text, first_rows = _read_text(path), []
    for delimiter in ",;\t":
        rows = _rows(path, text, delimiter)
        for row in rows:
            if _is_header(row.cells, key_names):
                body = [row for row in rows if any(row.cells)]
                if not body:
                    raise MissingColumn(f"{path} has no rows under its header")
                body = _without_trailing_numbers(body, len(row.cells)) if trailing_numbers else body
                return _with_named_columns(Table(path, row.cells, body, delimiter))
        first_rows.append(next((row.cells for row in _rows(path, text, delimiter) if any(row.cells)), []))
    widest = max(first_rows, key=len)
    found = listed(widest, 10) or "nothing"
    raise MissingColumn(
        f"{path} needs a header row with a column '{key_names[0]}' and one more, and starts with {found}"
    )


def read_json_lines(path: Path) -> Table:
    """One object a line, whose keys are the columns."""
    with reading(path, "JSON lines"):
        lines = enumerate(_read_text(path).split("\n"), 1)
        objects = {number: json.loads(line) for number, line in lines if line.strip()}
        header = list(dict.fromkeys(key for fields in objects.values() for key in fields))
        rows = [
            Row(number, ["" if fields.get(key) is None else str(fields[key]).strip() for key in header])
            for number, fields in objects.items()
        ]
    return Table(path, header, rows, ",")


def _read_text(path: Path) -> str:
    with reading(path, "a table"):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = _END
    if _END in text:
        raise InputError(f'{path} is not UTF-8 text: save it as UTF-8 (in Excel, choose the file type "CSV UTF-8")')
    return text


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True), 1
    with contextlib.suppress(csv.Error):  # A cell past the reader's limit, which is the same fault.
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                break
            yield Row(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    raise InputError(f"{path}, line {line}: a quote opens here and is never closed: close it or remove it")


def _without_trailing_numbers(rows: list[Row], width: int) -> list[Row]:
    if all(row.cells[width:] and all(map(str.isdecimal, row.cells[width:])) for row in rows):
        return [Row(row.line, row.cells[:width]) for row in rows]
    return rows


def _is_header(cells: list[str], key_names: Sequence[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(cell.casefold() in key_names for cell in cells)


def _with_named_columns(table: Table) -> Table:
    """Drops the columns without a name: a spreadsheet's empty margins, or the index that pandas adds."""
    if all(table.header) and all(len(row.cells) == len(table.header) for row in table.rows):
        return table
    named = [index for index, name in enumerate(table.header) if name]
    unnamed = [index for index, name in enumerate(table.header) if not name and index > named[0]]
    rows = []
    for row in table.rows:
        if any(row.cells[index] for index in unnamed if index < len(row.cells)) or any(row.cells[len(table.header) :]):
            raise table.error(row, f"there are more values than the {len(named)} columns that the header names")
        cells = row.cells + [""] * (len(table.header) - len(row.cells))
        rows.append(Row(row.line, [cells[index] for index in named]))
    return dataclasses.replace(table, header=[table.header[index] for index in named], rows=rows)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([as_inert(cell) for cell in row] for row in [header, *rows])
    return text.getvalue().encode(errors="backslashreplace")


def as_inert(cell: object) -> object:
    """Marks text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def from_inert(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell
