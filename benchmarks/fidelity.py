"""What landmark attention and patch sampling cost in C-index, on simulated sparse signal.

Each model trains on one cohort's slides alone, whose signal is in 3% of about 1,000 patches, and
is scored on a fresh cohort. The linear branch is off, and TransFusion is the only expert, but for
the last row. Sampling takes the share that the default takes of 15,000 patches.

python benchmarks/fidelity.py [--jobs 2]
"""

import argparse
import tempfile
from pathlib import Path

from measure import in_parallel, show

from hypersurv import HyperSurvConfig, simulate_cohort, workflows

PATCHES, SEEDS = 1000, (0, 1, 2)
SAMPLE = round(PATCHES * HyperSurvConfig().train_patches / 15_000)
ATTENTION = {"experts": ["trans"], "linear_weight": 0, "train_patches": None}
CASES = {
    "exact attention, every patch": ATTENTION | {"attention": "exact"},
    "landmarks, every patch": ATTENTION,
    "landmarks, sampled patches": ATTENTION | {"train_patches": SAMPLE},
    "the default, sampled patches": {"train_patches": SAMPLE},
}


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
        table = workflows.compare({case: [next(paths) for _ in SEEDS] for case in CASES})
    interval = "{:.3f} ({:.3f} to {:.3f})".format
    show(
        [
            {
                "model": row.method,
                "C-index": interval(row.c_index, row.low, row.high),
                "difference": interval(row.difference, row.difference_low, row.difference_high),
            }
            for row in table.itertuples()
        ]
    )


if __name__ == "__main__":
    main()
