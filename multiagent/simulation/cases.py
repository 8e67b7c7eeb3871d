"""Case tables: each row fills in a scenario file's {{placeholders}}."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from multiagent.files.reader import Document, FileError, Node, read_text
from multiagent.files.schema import spelling
from multiagent.records.base import Json, as_text
from multiagent.records.errors import ConfigError, unknown
from multiagent.simulation.number_formats import AmbiguousNumberError, Cell, parse_number

MAX_CASES = 10_000
MAX_BYTES = 20_000_000
PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s][^{}]*?)\s*\}\}")
ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
SQL_NUMBER = re.compile(r"[-+]?\d*\.?\d*(?:[eE][-+]\d+)?", re.ASCII)
LABEL = "case"


def expand(document: Document) -> list[tuple[str, Document]]:
    """Each case's label and document. A file with no table is one case with no label."""
    root = document.root
    if not isinstance(root.value, dict) or "cases" not in root.value:
        return [("", document)]
    template = replace(root, children={key: node for key, node in root.children.items() if key != "cases"})
    with document.at("cases"):
        table = root.value["cases"]
        rows = _read_csv(document.beside(table)) if isinstance(table, str) else _inline(table)
        if not 0 < len(rows) <= MAX_CASES:
            raise ConfigError(f"a table holds 1 to {MAX_CASES:,} cases, and this has {len(rows):,}.")
        if not PLACEHOLDER.search(as_text({key: node.value for key, node in template.children.items()})):
            raise ConfigError('nothing uses these cases. Write "{{column}}", in quotes, where a value goes.')
        found: dict[str, Document] = {}
        for number, row in enumerate(rows, 1):
            label = str(spelling(row.get(LABEL)) or number)
            if label in found:
                raise ConfigError(f"two cases are named {label!r}.")
            found[label] = Document(document.path, _filled(template, row, f"{document.path}:{{}}: case {label}"))
    return list(found.items())


def _name(column: str) -> str:
    return "_".join(column.casefold().split())


def _inline(table: object) -> list[Json]:
    if not isinstance(table, list) or not all(isinstance(row, dict) for row in table):
        raise ConfigError("cases should be a CSV file, or a list of rows such as {order: A1, status: shipped}.")
    return [{_name(column): value for column, value in row.items()} for row in table]


def _filled(node: Node, row: Json, place: str, *, is_sql: bool = False) -> Node:
    """Values go into the parsed file, so no cell can change its structure."""

    def value_of(found: re.Match[str]) -> object:
        if (name := _name(found[1])) not in row:
            raise FileError(f"{place.replace('{}', str(node.line), 1)} has {unknown('column', name, row)}")
        value = row[name]
        numbers = parse_number(value) if is_sql and isinstance(value, Cell) else set()
        if len(numbers) > 1:
            raise AmbiguousNumberError(value, numbers)
        if numbers and not SQL_NUMBER.fullmatch(value):
            raise FileError(
                f"{value.location}: SQL does not read {value!r} as one number."
                " Write it as in 1250.5, with no grouping or symbol."
            )
        return value

    def text(template: str) -> str:
        return PLACEHOLDER.sub(lambda found: as_text(spelling(value_of(found))), template)

    if isinstance(node.value, str):
        whole = PLACEHOLDER.fullmatch(node.value)
        return replace(node, value=value_of(whole) if whole else text(node.value))
    if not isinstance(node.value, dict | list):
        return node
    is_query = node.children.keys() == {"query", "rows"}
    children = {
        text(key) if isinstance(key, str) else key: _filled(child, row, place, is_sql=is_query and key == "query")
        for key, child in node.children.items()
    }
    values = {key: child.value for key, child in children.items()}
    return replace(node, value=values if isinstance(node.value, dict) else list(values.values()), children=children)


def _read_csv(path: Path) -> list[Json]:
    lines = _lines(path, read_text(path, MAX_BYTES, "'CSV UTF-8'"))
    first, header = next(lines, (1, []))
    names = [_name(cell) for cell in header]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise FileError(f"{path}:{first}: two columns are named {twice!r}.")
    rows = []
    for line, cells in lines:
        if any(cell is None if name else cell for name, cell in zip_longest(names, cells)):
            raise FileError(
                f"{path}:{line}: this row does not fit the columns on line {first} ({', '.join(filter(None, header))})."
                " The first row must name the columns, and a cell that holds the separator needs quotes."
            )
        if rounded := next(filter(ROUNDED.fullmatch, cells), None):
            raise FileError(f"{path}:{line}: a spreadsheet has rounded {rounded}. Format its column as text.")
        if cells != header:
            rows.append({name: _make_cell(cell, path, line) for name, cell in zip(names, cells, strict=False) if name})
    return rows


def _make_cell(text: str, path: Path, line: int) -> Cell:
    cell = Cell(text)
    cell.location = f"{path}:{line}"
    return cell


def _lines(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything. The separator is the one that Excel's `sep=` line or the header uses."""
    header = next(iter(text.lstrip().splitlines()), "")
    declared = re.fullmatch(r'"?sep=(.)"?', header, re.IGNORECASE)
    separator = declared[1] if declared else max(",;\t|", key=header.count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip().strip("\x1a") for cell in row]
            if any(cells) and not (declared and reader.line_num == 1):
                yield reader.line_num, cells
    except csv.Error as error:
        raise FileError(f"{path}:{reader.line_num}: not valid CSV: {error}. Check the quotes.") from None
