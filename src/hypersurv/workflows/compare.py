"""Reading runs and other tools' predictions, and writing their comparison."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hypersurv.core.errors import InputError, listing, warn
from hypersurv.data.readers.predictions import read_predictions
from hypersurv.report.tables import comparison_cells, latex
from hypersurv.studies.survival.comparison import Run, compare_methods
from hypersurv.studies.survival.predictions import BASELINE
from hypersurv.workflows.folder import RunFolder, read_record, run_folder

Sources = Sequence[str | Path]


def compare(
    runs: Sources | Mapping[str, Sources],
    out: str | Path | None = None,
    *,
    baselines: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Each method's C-index by cohort, and its paired difference from the first method's.

    Args:
        runs: ``cv`` folders or tables of predictions, each as ``PATH`` or ``NAME=PATH``; or the
            paths of each method by name. Unnamed folders that differ only in seed or cohort are
            one method.
        out: A folder for ``comparison.csv`` and ``comparison.tex``.
        baselines: Whether to add the first method's baselines as methods.
        overwrite: Whether to replace earlier results in ``out``.
    """
    if isinstance(runs, Mapping):
        named = [(name, Path(path)) for name, paths in runs.items() for path in paths]
    else:
        named = [split_name(str(run)) for run in runs]
    if not named:
        raise InputError("Name at least one run to compare.")
    if out and read_record(Path(out)).get("command", "compare") != "compare":
        raise InputError(f"{out} holds another command's results. Choose another --out.")
    methods = _methods(named)
    first = next(iter(methods.values()))
    for column in first[0].table.filter(regex=f"^{BASELINE}") if baselines else ():
        methods[column] = [
            Run(run.source, run.table.assign(risk=run.table[column].fillna(0)))
            for run in first
            if column in run.table
        ]
    table = compare_methods(methods)
    if out:
        with run_folder(out, {"command": "compare", "runs": named}, overwrite) as folder:
            write_comparison(folder, table)
    return table


def write_comparison(folder: RunFolder, table: pd.DataFrame) -> None:
    """Write the table as CSV and as LaTeX."""
    folder.write("comparison.csv", table)
    folder.write("comparison.tex", latex(comparison_cells(table)))


def split_name(text: str) -> tuple[str, Path]:
    """``NAME=PATH`` as its parts. The name is empty if there is none."""
    name, equals, path = text.partition("=")
    return (name, Path(path)) if equals and not Path(text).exists() else ("", Path(text))


def read_runs(path: Path, known: pd.DataFrame | None = None) -> list[Run]:
    """A run for each cohort of a folder or table. What a table lacks is taken from ``known``."""
    run = Run(str(path), pd.DataFrame())
    if path.is_dir():
        record = read_record(path)
        if not (record.get("finished") and "predictions.csv" in record["outputs"]):
            raise InputError(f"{path} is not a folder that cv or evaluate has finished.")
        metrics = json.loads((path / "metrics.json").read_bytes())
        costs = (metrics.get(name, math.nan) for name in ("parameters", "seconds"))
        run, path = Run(str(path), run.table, record.get("seed"), *costs), path / "predictions.csv"
    table = read_predictions(path)
    if absent := [name for name in ("fold", "time", "event") if name not in table]:
        if known is None:
            raise InputError(
                f"{path} lacks {listing(absent)}, and no cv folder is here to lend it."
            )
        warn(f"{path} lacks {listing(absent)}, which cannot be checked and is taken from the runs.")
    if known is not None:
        if len(strangers := table.index.difference(known.index)):
            raise InputError(f"{path} has patients whom no run has: {listing(strangers)}.")
        table = table.assign(**known.loc[table.index, [*absent, "cohort"]])
    cohorts = table["cohort"] if "cohort" in table else ["all"] * len(table)
    groups = table.assign(cohort=cohorts).groupby("cohort", sort=False)
    return [replace(run, table=own) for _, own in groups]


def _methods(named: Sequence[tuple[str, Path]]) -> dict[str, list[Run]]:
    folders = {path: read_runs(path) for _, path in named if path.is_dir()}
    tables = [run.table for runs in folders.values() for run in runs]
    known = pd.concat(tables).groupby(level=0).first() if tables else None
    methods: dict[str, list[Run]] = {}
    name_of: dict[str, str] = {}
    for name, path in named:
        runs = folders.get(path) or read_runs(path, known)
        if not name:
            record = read_record(path)
            key = json.dumps([record["config"], len(record["cohorts"])] if record else str(path))
            name = name_of.get(key, "")
            taken = {(run.cohort, run.seed) for run in methods.get(name, ())}
            if not name or taken & {(run.cohort, run.seed) for run in runs}:
                name = path.resolve().name if path.resolve().name not in methods else str(path)
                while name in methods:
                    name += " (again)"
                name_of[key] = name
        methods.setdefault(name, []).extend(runs)
    return methods
