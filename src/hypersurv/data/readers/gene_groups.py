"""Gene groups, from a GMT file, from a table, or by assay."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hypersurv.core.columns import ASSAY, gene_symbol
from hypersurv.core.errors import InputError, listing, warn
from hypersurv.data.readers.tables import first_column, read_cells, read_table

_ASSAY_GROUPS = {"rnaseq": "expression", "cnv": "copy number", "mut": "mutations"}


def read_gene_groups(path: Path) -> dict[str, list[str]]:
    """Each group's symbols. A table has a column per group, or the columns gene and group."""
    groups: dict[str, list[str]] = defaultdict(list)
    if ".gmt" in map(str.lower, path.suffixes):
        for name, *cells in read_cells(path, "\t"):
            groups[name] += cells[1:]
    else:
        table = read_table(path)
        gene = first_column(table.columns, ("gene", "symbol", "gene_symbol"))
        group = first_column(table.columns, ("group", "pathway", "gene_set", "gs_name"))
        if not (gene and group):
            table, gene, group = table.melt(var_name=0, value_name=1), 1, 0  # type: ignore[assignment]
        for name, symbol in zip(table[group], table[gene], strict=True):
            groups[name].append(symbol)
    return {name: list(filter(None, symbols)) for name, symbols in groups.items() if any(symbols)}


def group_columns(names: Sequence[str], path: Path | None) -> dict[str, list[int]]:
    """The columns of each group in the file at ``path``. Without one, each assay is a group."""
    columns = defaultdict(list)
    if path is None:
        for index, name in enumerate(names):
            assay = ASSAY.search(name)
            columns[_ASSAY_GROUPS[assay[1].lower()] if assay else "expression"].append(index)
        return dict(columns)
    for index, name in enumerate(names):
        for key in {gene_symbol(name), name.upper()}:
            columns[key].append(index)
    listed = read_gene_groups(path)
    groups = {
        group: sorted({index for symbol in symbols for index in columns.get(symbol.upper(), ())})
        for group, symbols in listed.items()
    }
    if not any(groups.values()):
        raise InputError(
            f"No gene of {path} is in the gene table. It has "
            f"{listing(next(iter(listed.values()), ['nothing']), 4)}; "
            f"the table has {listing(names, 4)}."
        )
    if empty := [group for group, members in groups.items() if not members]:
        warn(f"{path}: left out groups with no gene in the table: {listing(empty)}.")
    return {group: members for group, members in groups.items() if members}


def read_gene_map(path: Path) -> dict[str, str]:
    """New names for genes: a table whose first column is a cohort's name, the second a model's."""
    table = read_table(path)
    if table.shape[1] < 2 or not table.iloc[:, 1].any():
        raise InputError(f"{path} needs two columns: the cohort's identifier, then the symbol.")
    return {old: new for old, new in table.iloc[:, :2].to_numpy() if new}
