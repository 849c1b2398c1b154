"""Building a store from files, a model's set-up and one epoch, at ten times the simulated patients.

The times are CPU times on one thread. The two set-ups take turns in one process.

python benchmarks/scaling.py [--patients 200] [--patches 500] [--repeats 3]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from measure import QUIET, cost, in_parallel, interleaved, machine, peak_gib, show

from hypersurv import CohortDataModule, HyperSurvConfig, HyperSurvModule, workflows


def write_files(folder, patients, patches):
    random, ids = np.random.default_rng(0), [f"P{number}" for number in range(patients)]
    (folder / "slides").mkdir(parents=True)
    outcomes = {
        "time": random.exponential(30, patients),
        "event": random.integers(2, size=patients),
    }
    pd.DataFrame(outcomes, ids).to_csv(folder / "clinical.csv", index_label="patient_id")
    genes = pd.DataFrame(random.normal(size=(patients, 1000)).round(3), ids).add_prefix("GENE")
    genes.to_csv(folder / "genes.csv", index_label="patient_id")
    for name in ids:
        torch.save(torch.randn(patches, 256).half(), folder / "slides" / f"{name}.pt")


def build(folder):
    options = {name: folder / f"{name}.csv" for name in ("clinical", "genes")}
    options |= {"slides": folder / "slides", "slide_encoder": "simulated", "time_unit": "months"}
    options |= {"time": "time", "event": "event"}
    workflows.build(folder / "cohort.zarr", **options)


def set_up(folder):
    """Open the store, and fit the scalers and the linear branch."""
    data = CohortDataModule(folder / "cohort.zarr", batch_size=HyperSurvConfig().batch_size)
    return HyperSurvModule.from_datamodule(data), data


def build_and_train(folder):
    """For a process of its own, whose peak memory it also gives."""
    found = {"build, s": cost(partial(build, folder))}
    trainer = L.Trainer(max_epochs=1, accelerator="cpu", **QUIET)
    found["epoch, s"] = cost(partial(trainer.fit, *set_up(folder)))
    return found | {"peak GiB": peak_gib()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=200)
    parser.add_argument("--patches", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folders = {n: Path(name, str(n)) for n in (options.patients, 10 * options.patients)}
        rows = {}
        for patients, folder in folders.items():
            write_files(folder, patients, options.patches)
            (rows[patients],) = in_parallel(build_and_train, [(folder,)], 1)
        set_up(folders[options.patients])  # A first call's imports would flatter the ratio.
        works = {patients: partial(set_up, folder) for patients, folder in folders.items()}
        for patients, taken in interleaved(works, options.repeats).items():
            rows[patients] = {"set-up, s": taken} | rows[patients]
    few, many = rows.values()
    rows["ratio"] = {name: many[name] / few[name] for name in few}
    print(machine())
    show([{"patients": n} | {k: f"{x:.2f}" for k, x in row.items()} for n, row in rows.items()])


if __name__ == "__main__":
    main()
