"""Time and peak memory of `build` and one epoch of `train`, on a large simulated gene table.

python benchmarks/gene_table.py [PATIENTS] [GENES]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import cost, isolated, peak_gib, show

from hypersurv import workflows

DISTINCT_ROWS = 200


def write_tables(folder: Path, patients: int, genes: int) -> None:
    random = np.random.default_rng(0)
    ids = [f"TCGA-{number // 10_000:02}-{number % 10_000:04}" for number in range(patients)]
    outcomes = [f"{name},{random.integers(1, 4000)},{random.integers(2)}\n" for name in ids]
    (folder / "clinical.csv").write_text("patient_id,os_days,os_event\n" + "".join(outcomes))
    values = random.gamma(2, 3, (DISTINCT_ROWS, patients))
    rows = ["\t".join(f"{value:.4f}" for value in row) for row in values]
    with (folder / "genes.tsv").open("w") as file:
        file.write("\t".join(["sample", *(f"{name}-01" for name in ids)]) + "\n")
        for gene in range(genes):
            file.write(f"G{gene}\t{rows[gene % DISTINCT_ROWS]}\n")


def run(step: str, folder: Path) -> dict[str, str]:
    """A table's row, for a process that does nothing else."""
    store = folder / "cohort.zarr"
    tables = {"clinical": folder / "clinical.csv", "genes": folder / "genes.tsv"}
    steps = {
        "build": partial(workflows.build, store, **tables),
        "train": partial(workflows.train, store, folder / "model", settings=["epochs=1"]),
    }
    return {"": step, "CPU seconds": f"{cost(steps[step]):.0f}", "peak GiB": f"{peak_gib():.2f}"}


def main(patients: int = 10_000, genes: int = 20_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tables(folder, patients, genes)
        size = (folder / "genes.tsv").stat().st_size
        print(f"{patients:,} patients, {genes:,} genes, {size / 1e9:.2f} GB of text")
        show([isolated(run, step, folder) for step in ("build", "train")])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
