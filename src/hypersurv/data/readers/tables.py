"""Tables as people save them: any separator, decimal commas, title rows, Excel, compressed."""

import csv
import io
import itertools
import lzma
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import fsspec
import pandas as pd

from hypersurv.core.columns import is_missing, normal
from hypersurv.core.errors import InputError, listing, suggestion, warn
from hypersurv.core.files import unquote

_SAMPLE_ROWS = 50
_COMMA_NUMBER = re.compile(r"[+-]?(?:\d{1,3}(?:\.\d{3})+|\d+),\d+(?:[eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_UNREADABLE = (OSError, EOFError, IndexError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

csv.field_size_limit(2**31 - 1)


def open_file(path: Path, mode: str = "rt") -> IO[Any]:
    """Open a local file, unpacking it if its suffix names a compression."""
    if not path.is_file():
        raise InputError(
            f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}."
        )
    text = {"encoding": "utf-8-sig", "newline": ""} if mode == "rt" else {}
    handle: IO[Any] = fsspec.filesystem("file").open(path, mode, compression="infer", **text)
    return handle


def read_cells(path: Path, separator: str | None = None) -> Iterator[list[str]]:
    """Every row that is not empty, with its cells stripped and decimal commas made points."""
    try:
        if {".xlsx", ".xlsm", ".xls"} & {suffix.lower() for suffix in path.suffixes}:
            yield from _tidy(_excel_rows(path), "\t")
            return
        with open_file(path) as file:
            lines = [*itertools.islice(file, 5), *file.readlines(1 << 18)]
            if lines and re.fullmatch(r"sep=.\s*", lines[0], re.IGNORECASE):
                separator = lines.pop(0)[4]
            separator = separator or max("\t;,|", key=lambda mark: _regularity(lines, mark))
            yield from _tidy(_split(itertools.chain(lines, file), separator, path), separator)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from error
    except (*_UNREADABLE, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _split(lines: Iterable[str], separator: str, path: Path) -> Iterator[list[str]]:
    """Rows of cells. A quotation that never closes would swallow the rest, so it is refused."""
    end = "\uffff"
    for row in csv.reader(
        itertools.chain(lines, [end]), delimiter=separator, skipinitialspace=True
    ):
        if row == [end]:
            return
        if row and row[-1].endswith(end):
            raise InputError(f"{path}: a quotation mark in the row {row[0][:40]!r} never closes.")
        yield row


def _regularity(lines: list[str], separator: str) -> float:
    """The share of rows that ``separator`` cuts into the commonest number of cells."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if any(row))
    return max((n for width, n in widths.items() if width > 1), default=0) / max(widths.total(), 1)


def _excel_rows(path: Path) -> list[list[str]]:
    with open_file(path, "rb") as file:
        content = io.BytesIO(file.read())
    try:
        sheets = pd.read_excel(content, sheet_name=None, header=None, dtype=str, na_filter=False)
    except Exception as error:  # Each Excel engine has exceptions of its own.
        raise InputError(f"{path} cannot be read as an Excel workbook: {error}") from error
    tables = [name for name, sheet in sheets.items() if min(sheet.shape) > 1] or list(sheets)[:1]
    if len(tables) > 1:
        warn(f"{path}: read the sheet {tables[0]!r}, and not {listing(tables[1:])}.")
    rows: list[list[str]] = sheets[tables[0]].to_numpy().tolist()
    return rows


def _tidy(raw: Iterable[list[str]], separator: str) -> Iterator[list[str]]:
    rows = filter(any, ([cell.strip() for cell in row] for row in raw))
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    decimal_comma = separator == ";" or any(
        "," in cell and _COMMA_NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell)
        for row in sample
        for cell in row
    )
    for row in itertools.chain(sample, rows):
        yield [_point(cell) if "," in cell else cell for cell in row] if decimal_comma else row


def _point(cell: str) -> str:
    return cell.replace(".", "").replace(",", ".") if _COMMA_NUMBER.fullmatch(cell) else cell


def read_rows(path: Path) -> tuple[list[str], Iterator[list[str]]]:
    """The header, and the rows below it at the header's length. Rows are read as they are used."""
    rows = read_cells(path)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    start = _header_row(sample)
    if len(sample) < start + 2:
        raise InputError(f"{path} has no rows of data below a header.")
    header = [sample[start][0].lstrip("# "), *sample[start][1:]]
    if all(len(row) == len(header) + 1 for row in sample[start + 1 :]) and sample[-1][-1]:
        header.insert(0, "")  # R writes no name above its row names.

    def body() -> Iterator[list[str]]:
        for row in itertools.chain(sample[start + 1 :], rows):
            if any(row[len(header) :]):
                raise InputError(
                    f"{path}: the row {row[0][:40]!r} has {len(row)} cells, but the header has "
                    f"{len(header)}. Put quotation marks around cells that hold the separator."
                )
            if row != header:
                yield row[: len(header)] + [""] * (len(header) - len(row))

    return header, body()


def _header_row(sample: list[list[str]]) -> int:
    """The first row that is neither a comment nor a title."""
    filled = [sum(map(bool, row)) for row in sample]
    widest = max(filled, default=0)
    numeric = [any(re.fullmatch(r"[-+]?[\d.]+", cell) for cell in row) for row in sample]
    for index, row in enumerate(sample[:-1]):
        above_words = not numeric[index + 1] and any(numeric[index + 2 :])
        comment = row[0].startswith("#") and (above_words or sample[index + 1][0].startswith("#"))
        short = filled[index] + (not row[0]) <= widest / 2
        if not (
            comment or short or (above_words and filled[index] + (not row[0]) < filled[index + 1])
        ):
            return index
    return 0


def read_table(path: Path) -> pd.DataFrame:
    """A table of text cells. Nothing is converted, so ``007`` stays ``007``."""
    header, rows = read_rows(path)
    names = [unquote(name) or f"column {index + 1}" for index, name in enumerate(header)]
    cells = [[unquote(cell) for cell in row] for row in rows]
    table = pd.DataFrame(cells, columns=names, dtype=object)
    for name in table.columns[table.columns.duplicated()].unique():
        if table[name].nunique(axis=1).max() > 1:
            raise InputError(f"{path} has two different columns named {name!r}. Rename one.")
    return table.loc[:, ~table.columns.duplicated()]


def find_column(columns: Iterable[str], name: str, owner: object) -> str:
    """The column that a user means by ``name``, whatever its letter case."""
    columns = list(columns)
    found = [name] if name in columns else [c for c in columns if normal(c) == normal(name)]
    if len(found) > 1:
        raise InputError(f"{owner}: {name!r} could mean any of the columns {listing(found)}.")
    if not found:
        raise InputError(f"{owner} has no column {name!r}. {suggestion(name, columns)}")
    return found[0]


def first_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """The column with the first of these normalised names that is present."""
    known = {normal(column): column for column in reversed(list(columns))}
    return next((known[name] for name in names if name in known), None)


def to_number(cell: str, where: str) -> float:
    """A cell's number, NaN if it is missing. ``where`` starts the message if it is neither."""
    if is_missing(cell):
        return math.nan
    if _THOUSANDS.fullmatch(cell):
        if _COMMA_NUMBER.fullmatch(cell):
            readings = f"{cell.replace(',', '')} or {_point(cell)}"
            raise InputError(f"{where}: {cell!r} could be {readings}. Save it without the comma.")
        cell = cell.replace(",", "")
    try:
        return float(_point(cell))
    except ValueError:
        raise InputError(f"{where}: {cell[:40]!r} is not a number.") from None
