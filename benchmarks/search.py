"""Exact BSS on simulated embeddings, against scikit-learn's two neighbour searches alone.

python benchmarks/search.py [--patients 9523] [--large 100000]
"""

import argparse

import torch
from measure import DEVICE, isolated, machine, peak_gib, seconds, show
from sklearn.neighbors import NearestNeighbors

from hypersurv.functional import boltzmann_semantic_score

K = 5


def draw(patients, *widths):
    """Embeddings with 32 clusters, like cancer types."""
    torch.manual_seed(0)
    kinds = torch.randint(32, (patients,))
    return [torch.randn(patients, width).add_(torch.randn(32, width)[kinds]) for width in widths]


def race(patients):
    spaces, search = draw(patients, 1024, 4096), NearestNeighbors(n_neighbors=K, algorithm="brute")
    times = {"scikit-learn": seconds(lambda: [search.fit(x.numpy()).kneighbors() for x in spaces])}
    for device in dict.fromkeys(["cpu", DEVICE]):
        moved = [x.to(device) for x in spaces]
        times[f"BSS, {device}"] = seconds(lambda x=moved: boltzmann_semantic_score(*x, K))
    return [
        {
            f"{patients:,} patients": name,
            "seconds": f"{taken:.3g}",
            "× faster": f"{times['scikit-learn'] / taken:.1f}",
        }
        for name, taken in times.items()
    ]


def large(patients):
    spaces = [x.to(DEVICE) for x in draw(patients, 256, 256)]
    taken = seconds(lambda: boltzmann_semantic_score(*spaces, K), 1, warm_up=False)
    size = {"patients at width 256": f"{patients:,}"}
    return [size | {"seconds": f"{taken:.3g}", "peak GiB": f"{peak_gib(DEVICE):.2f}"}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=9523)
    parser.add_argument("--large", type=int, default=100_000)
    options = parser.parse_args()
    print(machine(DEVICE))
    show(isolated(race, options.patients))
    show(isolated(large, options.large))


if __name__ == "__main__":
    main()
