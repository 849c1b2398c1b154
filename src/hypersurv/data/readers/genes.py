"""Gene tables, with patients in rows or in columns."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hypersurv.core.columns import ASSAY, is_missing, names_outcome, normal
from hypersurv.core.errors import InputError, listing
from hypersurv.data.readers.identifiers import ID_COLUMNS, Matcher, sample_type
from hypersurv.data.readers.limits import check_limit
from hypersurv.data.readers.tables import first_column, read_rows, to_number

_SYMBOL_COLUMNS = ("hugo_symbol", "gene_symbol", "symbol", "gene_name", "gene")
_NOT_GENES = {*ID_COLUMNS, "", "slide_id", "site", "age", "sex", "gender", "is_female", "stage"}
_NOT_GENES |= {"grade", "fold", "split", "train", "label", "oncotree_code", "index", "unnamed_0"}

_NOT_SAMPLES = {*_SYMBOL_COLUMNS, "entrez_gene_id", "gene_id", "description", "cytoband"}
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
# Whole numbers that reach this high are read counts, not copy numbers or mutations.
_COUNTS_REACH = 1000
_FEWEST_TO_SPOT_OUTCOME = 20


@dataclass
class Genes:
    """A gene table: ``values`` has a row per patient and a column per gene, NaN where missing."""

    values: pd.DataFrame
    left_out: dict[str, list[str]]
    from_counts: bool = False


def read_genes(
    path: Path,
    matcher: Matcher,
    outcome_columns: Collection[str] = (),
    outcomes: Mapping[str, tuple[float, bool]] | None = None,
) -> Genes:
    """Read the genes of the patients that ``matcher`` knows.

    Repeated symbols are averaged, and so are a patient's samples of the most primary type. Read
    counts become log2 counts per million.
    """
    header, rows = read_rows(path)
    check_limit(len(header) - 1, "genes", path)
    sample = list(itertools.islice(rows, 200))
    rows = itertools.chain(sample, rows)
    id_column = _patient_column(header, sample, matcher, path)
    barred = _NOT_GENES | {normal(name) for name in outcome_columns}
    if id_column is None:
        table, not_genes = _read_gene_rows(header, rows, path), []
    else:
        columns = _gene_columns(header, sample, id_column, barred)
        table = _read_numbers(header, rows, id_column, columns, path)
        not_genes = sorted({*header} - {*table.columns, header[id_column], ""})
    is_gene = np.array([not (normal(n) in barred or names_outcome(n)) for n in table.columns], bool)
    not_genes += list(table.columns[~is_gene])
    names = list(table.index)
    matches = matcher.match(names, path)
    values, from_counts = _normalise_counts(table.loc[:, is_gene])
    merged = []
    for positions in matches.positions.values():
        best = min(sample_type(names[position]) for position in positions)
        chosen = values[[p for p in positions if sample_type(names[p]) == best]]
        merged.append(chosen[0] if len(chosen) == 1 else pd.DataFrame(chosen).mean().to_numpy())
    table = pd.DataFrame(np.stack(merged), list(matches.positions), table.columns[is_gene])
    if table.columns.has_duplicates:
        table = table.T.groupby(level=0, sort=False).mean().T
    copies = _outcome_copies(table, outcomes or {})
    empty = list(table.columns[table.isna().all()])
    table = table.drop(columns=copies + empty).dropna(how="all")
    if table.empty:
        raise InputError(f"{path} holds no gene values. Left out: {listing(not_genes + empty)}.")
    reasons = {"not a gene": not_genes, "a copy of the outcome": copies, "no values": empty}
    left_out = matches.left_out | {why: names for why, names in reasons.items() if names}
    return Genes(table.astype(np.float32), left_out, from_counts)


def _patient_column(
    header: list[str], sample: list[list[str]], matcher: Matcher, path: Path
) -> int | None:
    """The column that names patients, or ``None`` if the header does."""

    def known(names: Iterable[str]) -> int:
        return len({matcher.patient(name) for name in names} - {None})

    named = first_column(header, ID_COLUMNS)
    candidates = [*([header.index(named)] if named else []), *range(min(len(header), 3))]
    column = max(candidates, key=lambda index: known(row[index] for row in sample))
    down, across = known(row[column] for row in sample), known(header[1:])
    if down and across and not named and not first_column(header, _SYMBOL_COLUMNS):
        raise InputError(
            f"{path} has patients' names both in its header and in its rows. Call its first "
            "column patient_id if rows are patients, or gene if rows are genes."
        )
    if across and (not down or not named):
        return None
    if down or (named and normal(named) not in ("id", "sample")):
        return column
    raise matcher.mismatch([*header[1:3], *(row[column] for row in sample[:2])], path)


def _gene_columns(
    header: list[str], sample: list[list[str]], id_column: int, barred: set[str]
) -> list[int]:
    if any(map(names_outcome, header)) and any(map(ASSAY.search, header)):
        return [index for index, name in enumerate(header) if ASSAY.search(name)]
    return [
        index
        for index, name in enumerate(header)
        if index != id_column
        and normal(name) not in barred
        and not _is_text(row[index] for row in sample)
    ]


def _is_text(cells: Iterable[str]) -> bool:
    """Whether a column has words and no number. One stray word among numbers is an error later."""
    words = False
    for cell in cells:
        if _NUMBER.fullmatch(cell):
            return False
        words = words or not is_missing(cell)
    return words


def _read_gene_rows(header: list[str], rows: Iterable[list[str]], path: Path) -> pd.DataFrame:
    rows = iter(rows)
    sample = list(itertools.islice(rows, 200))
    symbol = header.index(first_column(header, _SYMBOL_COLUMNS) or header[0])
    columns = [
        index
        for index, name in enumerate(header)
        if index != symbol
        and normal(name) not in {*_NOT_SAMPLES, "", "index", "unnamed_0"}
        and not _is_text(row[index] for row in sample)
    ]
    # cBioPortal leaves the symbol empty for some genes, and gives their Entrez number beside it.
    spare = 1 if symbol == 0 and 1 not in columns else 0
    named = (
        [*row[:symbol], row[symbol] or row[spare], *row[symbol + 1 :]]
        for row in itertools.chain(sample, rows)
        if not row[0].startswith("__")  # HTSeq's totals
    )
    return _read_numbers(header, named, symbol, columns, path).T


def _read_numbers(
    header: list[str], rows: Iterable[list[str]], label: int, columns: Sequence[int], path: Path
) -> pd.DataFrame:
    labels, values = [], []
    for row in rows:
        labels.append(row[label])
        check_limit(len(labels), "genes", path)
        try:
            numbers = np.array([row[index] or "nan" for index in columns], dtype=np.float64)
        except ValueError:
            where = f"{path}, row {row[label]!r}, column "
            numbers = np.array([to_number(row[i], where + repr(header[i])) for i in columns])
        if (huge := np.abs(numbers) > np.finfo(np.float32).max).any():
            column = header[columns[int(huge.argmax())]]
            raise InputError(f"{path}, row {row[label]!r}, column {column!r}: not a finite number.")
        values.append(numbers.astype(np.float32))
    return pd.DataFrame(np.stack(values), labels, [header[index] for index in columns])


def _normalise_counts(table: pd.DataFrame) -> tuple[NDArray[np.float32], bool]:
    values = table.to_numpy(np.float32, copy=True)
    expression = [not name.lower().endswith(("_cnv", "_mut")) for name in table.columns]
    known = np.nan_to_num(values[:, expression])
    if not known.size or known.min() < 0 or known.max() < _COUNTS_REACH or (known % 1).any():
        return values, False
    depth = np.maximum(known.sum(axis=1, keepdims=True), 1)
    values[:, expression] = np.log2(1 + 1e6 * values[:, expression] / depth)
    return values, True


def _outcome_copies(table: pd.DataFrame, outcomes: Mapping[str, tuple[float, bool]]) -> list[str]:
    """Columns that are the time or the event under another name, in any unit or polarity."""
    if not outcomes or len(table) < _FEWEST_TO_SPOT_OUTCOME:
        return []
    truth = np.array([outcomes[patient] for patient in table.index])
    values = np.nan_to_num(table.to_numpy(np.float32))
    values, truth = values - values.mean(axis=0), truth - truth.mean(axis=0)
    size = np.outer(np.linalg.norm(truth, axis=0), np.linalg.norm(values, axis=0))
    return list(table.columns[(np.abs(truth.T @ values) > 0.9999 * size + 1e-9).any(axis=0)])
