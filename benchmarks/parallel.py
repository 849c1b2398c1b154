"""How much sooner a whole `cv` ends with several jobs than with one, at one thread each.

The folds divide evenly among the jobs: with five, two workers could gain 1.67 times at most.

python benchmarks/parallel.py [luad.zarr] [--jobs 2] [--folds 6] [--repeats 1]
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import pandas as pd
import torch
from measure import machine, seconds, show
from threadpoolctl import threadpool_limits

from hypersurv import simulate_cohort, workflows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", help="By default, 450 simulated patients.")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folds", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as scratch:
        store = options.store or Path(scratch, "simulated.zarr")
        if not options.store:
            simulate_cohort(store, patients=450)

        def run(jobs):
            hardware, out = workflows.Hardware("cpu", jobs=jobs), Path(scratch, str(jobs))
            workflows.cv(store, out, folds=options.folds, hardware=hardware, overwrite=True)

        # The parallel run goes first, so that it is the one to pay for cold caches.
        counts = options.jobs, 1
        taken = {n: seconds(lambda n=n: run(n), options.repeats, warm_up=False) for n in counts}
        risks = {n: pd.read_csv(Path(scratch, str(n), "predictions.csv"))["risk"] for n in counts}
    print(machine())
    show(
        [
            {
                "jobs": jobs,
                "seconds": f"{taken[jobs]:.1f}",
                "× faster": f"{taken[1] / taken[jobs]:.2f}",
                "largest difference in risk": f"{(risks[jobs] - risks[1]).abs().max():.1g}",
            }
            for jobs in sorted(counts)
        ]
    )


if __name__ == "__main__":
    main()
