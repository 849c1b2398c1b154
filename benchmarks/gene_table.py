"""Time and peak memory of ``build`` on a large simulated gene table in Xena's layout.

python benchmarks/gene_table.py [PATIENTS] [GENES]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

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


def main(patients: int = 10_000, genes: int = 20_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tables(folder, patients, genes)
        size = (folder / "genes.tsv").stat().st_size
        started, used = time.perf_counter(), time.process_time()
        summary = workflows.build(
            folder / "cohort.zarr", clinical=folder / "clinical.csv", genes=folder / "genes.tsv"
        )
        waited, used = time.perf_counter() - started, time.process_time() - used
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{summary['genes']:,} patients, {summary['gene_columns']:,} genes, {size / 1e9:.2f} GB")
    print(f"{used:.0f} s of CPU, {waited:.0f} s in all, {peak:.2f} GiB at the peak")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
