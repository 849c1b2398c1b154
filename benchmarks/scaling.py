"""Building a store from files, loading it and one epoch, at ten times the simulated patients.

python benchmarks/scaling.py [--patients 200] [--patches 500]
"""

import argparse
import tempfile
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from measure import isolated, machine, peak_gib, seconds, show

from hypersurv import CohortDataModule, HyperSurvModule, workflows


def write_files(folder, patients, patches):
    random, ids = np.random.default_rng(0), [f"P{number}" for number in range(patients)]
    outcomes = {
        "time": random.exponential(30, patients),
        "event": random.integers(2, size=patients),
    }
    pd.DataFrame(outcomes, ids).to_csv(folder / "clinical.csv", index_label="patient_id")
    genes = pd.DataFrame(random.normal(size=(patients, 1000)).round(3), ids).add_prefix("GENE")
    genes.to_csv(folder / "genes.csv", index_label="patient_id")
    (folder / "slides").mkdir()
    for name in ids:
        torch.save(torch.randn(patches, 256).half(), folder / "slides" / f"{name}.pt")


def build(folder):
    options = {name: folder / f"{name}.csv" for name in ("clinical", "genes")}
    options |= {"slides": folder / "slides", "slide_encoder": "simulated", "time_unit": "months"}
    options |= {"time": "time", "event": "event"}
    command = workflows.build
    taken = seconds(lambda: command(folder / "cohort.zarr", **options), 1, warm_up=False)
    return {"build, s": taken, "build, peak GiB": peak_gib()}


def epoch(folder):
    data = CohortDataModule(folder / "cohort.zarr")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = L.Trainer(max_epochs=1, accelerator="cpu", num_sanity_val_steps=0, **quiet)

    def load():
        for batch in data.train_dataloader():
            for patient in batch:
                patient.slides[:]

    made = []
    return {
        "set-up, s": seconds(lambda: made.append(HyperSurvModule.from_datamodule(data)), 1, False),
        "epoch, s": seconds(lambda: trainer.fit(made[0], data), 1, warm_up=False),
        "epoch, peak GiB": peak_gib(),
        "reading the bags alone, s": seconds(load, 1, warm_up=False),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=200)
    parser.add_argument("--patches", type=int, default=500)
    options = parser.parse_args()
    rows = {}
    for patients in (options.patients, 10 * options.patients):
        with tempfile.TemporaryDirectory() as name:
            write_files(folder := Path(name), patients, options.patches)
            rows[f"{patients:,}"] = isolated(build, folder) | isolated(epoch, folder)
    few, many = rows.values()
    rows["ratio"] = {name: many[name] / few[name] for name in few}
    print(machine())
    show([{"patients": n} | {k: f"{x:.2f}" for k, x in row.items()} for n, row in rows.items()])


if __name__ == "__main__":
    main()
