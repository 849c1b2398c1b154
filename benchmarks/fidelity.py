"""What landmark attention and patch sampling cost in C-index, on simulated sparse signal.

The default network trains alone on one cohort's slides, whose signal is in 3% of the patches, and
is scored on a fresh cohort. TransFusion is its only routed expert, so that no patient goes round
attention. The linear branch, which neither setting touches, is off. Sampling takes the share that
the default takes of 15,000 patches.

python benchmarks/fidelity.py [--patients 400] [--patches 1000] [--seeds 3] [--jobs 2]
"""

import argparse
import tempfile
from pathlib import Path

from measure import comparison, in_parallel, show

from hypersurv import HyperSurvConfig, simulate_cohort, workflows

ALONE = {"experts": ["trans"], "linear_weight": 0, "modalities": ["slides"], "auxiliary": []}


def cases(patches):
    sample = round(patches * HyperSurvConfig().train_patches / 15_000)
    return {
        "exact attention, every patch": {"attention": "exact", "train_patches": None},
        "landmarks, every patch": {"train_patches": None},
        "landmarks, sampled patches": {"train_patches": sample},
    }


def simulate(path, patients, patches, seed):
    simulate_cohort(path, patients, patches, 64, missing=0, seed=seed, signal_share=0.03)


def score(folder, case, settings, seed):
    out, cpu = folder / f"{case} {seed}", workflows.Hardware("cpu")
    options = {"config": ALONE | settings, "seed": seed, "val_fraction": 0.2, "hardware": cpu}
    model = workflows.train(folder / f"{seed}.zarr", out, **options)
    table = workflows.predict(model, folder / "test.zarr", hardware=cpu)
    table.assign(fold=0).to_csv(path := out / "test.csv", index=False)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=400, help="half as many again are scored")
    parser.add_argument("--patches", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    seeds, compared = range(options.seeds), cases(options.patches)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in seeds:
            simulate(folder / f"{seed}.zarr", options.patients, options.patches, seed)
        simulate(folder / "test.zarr", options.patients * 3 // 2, options.patches, 99)
        tasks = [(folder, *case, seed) for case in compared.items() for seed in seeds]
        paths = iter(in_parallel(score, tasks, options.jobs))
        runs = {case: [next(paths) for _ in seeds] for case in compared}
        show(comparison(workflows.compare(runs)))


if __name__ == "__main__":
    main()
