"""Plain embedding files: one row of numbers for each patient."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hypersurv.core.errors import InputError, listing
from hypersurv.data.readers.clinical import patient_column
from hypersurv.data.readers.slides import load_arrays
from hypersurv.data.readers.tables import read_table, to_number

Embeddings = tuple[list[str] | None, NDArray[np.float64]]


def read_embeddings(path: Path) -> Embeddings:
    """The patients' identifiers, or None where the file names nobody, and their rows.

    A table has a patient column. A ``.pt`` dictionary maps patients to vectors. A bare array
    takes its identifiers, one to a line, from ``NAME.ids.txt`` beside it.
    """
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    ids, values = _arrays(path) if path.suffix.lower() in {".npy", ".pt"} else _table(path)
    if values.ndim != 2 or not values.size:
        raise InputError(f"{path} must hold one row for each patient, not shape {values.shape}.")
    if ids is not None and len(ids) != len(values):
        raise InputError(f"{path} has {len(values)} rows, but {len(ids)} identifiers.")
    if repeated := [name for name, count in Counter(ids or ()).items() if count > 1]:
        raise InputError(f"{path} has several rows for {listing(repeated)}. Keep one for each.")
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        names = [ids[row] if ids else f"row {row + 1}" for row in bad]
        raise InputError(f"{path} has missing or non-finite values for {listing(names)}.")
    return ids, values


def _arrays(path: Path) -> Embeddings:
    try:
        arrays = {name: np.asarray(rows, np.float64) for name, rows in load_arrays(path).items()}
    except (OSError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} could not be read: {error}") from error
    if "features" in arrays:
        sidecar = path.with_suffix(".ids.txt")
        if not sidecar.exists():
            return None, arrays["features"]
        lines = sidecar.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        return [line.strip() for line in lines if line.strip()], arrays["features"]
    vectors = [np.atleast_1d(vector.squeeze()) for vector in arrays.values()]
    if len({vector.shape for vector in vectors}) != 1:
        raise InputError(f"{path} must map each patient to one vector, all of one width.")
    return list(arrays), np.stack(vectors)


def _table(path: Path) -> Embeddings:
    table = read_table(path)
    ids = list(table.pop(patient_column(table, path)))
    table = table.loc[:, (table != "").any()]
    rows = [
        [to_number(cell, f"{path}, patient {name}") for cell in row]
        for name, row in zip(ids, table.to_numpy(), strict=True)
    ]
    return ids, np.array(rows, np.float64)
