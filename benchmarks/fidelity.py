"""What landmark attention and patch sampling cost in C-index, on simulated sparse signal.

Each model trains on one cohort's slides alone, whose signal is in 3% of about 1,000 patches, and
is scored on a fresh cohort. Sampling takes the share that the default takes of 15,000 patches.

The default trains too briefly to learn such a signal by attention, which would hide any loss. So
the first table is for the network alone, with TransFusion as its only expert, trained for longer.

python benchmarks/fidelity.py [--jobs 2]
"""

import argparse
import tempfile
from pathlib import Path

from measure import comparison, in_parallel, show

from hypersurv import HyperSurvConfig, simulate_cohort, workflows

PATCHES, SEEDS = 1000, (0, 1, 2)
SAMPLE = round(PATCHES * HyperSurvConfig().train_patches / 15_000)
EXACT = {"attention": "exact", "train_patches": None}
LONGER = {"experts": ["trans"], "linear_weight": 0, "lr": 5e-3, "lr_decay": 0.85, "epochs": 8}
TABLES = (
    {
        "longer, exact attention, every patch": LONGER | EXACT,
        "longer, landmarks, every patch": LONGER | {"train_patches": None},
        "longer, landmarks, sampled patches": LONGER | {"train_patches": SAMPLE},
    },
    {
        "default, but exact attention and every patch": EXACT,
        "default, with landmarks and sampled patches": {"train_patches": SAMPLE},
    },
)
CASES = TABLES[0] | TABLES[1]


def simulate(folder, name, patients, seed):
    simulate_cohort(folder / name, patients, PATCHES, 64, missing=0, seed=seed, signal_share=0.03)


def score(folder, case, seed):
    out, cpu = folder / f"{case} {seed}", workflows.Hardware("cpu")
    config = CASES[case] | {"modalities": ["slides"], "auxiliary": []}
    model = workflows.train(folder / f"{seed}.zarr", out, config=config, seed=seed, hardware=cpu)
    table = workflows.predict(model, folder / "test.zarr", hardware=cpu)
    table.assign(fold=0).to_csv(path := out / "test.csv", index=False)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    jobs = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cohorts = [(f"{seed}.zarr", 400, seed) for seed in SEEDS] + [("test.zarr", 600, 99)]
        in_parallel(simulate, [(folder, *cohort) for cohort in cohorts], jobs)
        paths = iter(in_parallel(score, [(folder, c, s) for c in CASES for s in SEEDS], jobs))
        runs = {case: [next(paths) for _ in SEEDS] for case in CASES}
        for cases in TABLES:
            show(comparison(workflows.compare({case: runs[case] for case in cases})))


if __name__ == "__main__":
    main()
