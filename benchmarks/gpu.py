"""Speed and memory on a GPU, as tables for docs/devices.md. The data is simulated.

python benchmarks/gpu.py [--workers 4]
python benchmarks/gpu.py --rehearse     # the same code on tiny bags, with or without a GPU
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import lightning as L
import memory
import speed
import torch
from measure import DEVICE, QUIET, machine, peak_gib, seconds, show

from hypersurv import CohortDataModule, HyperSurvModule, simulate_cohort


class Scale(NamedTuple):
    """How much is measured. ``backend`` is ``torch.compile``'s."""

    patches: int
    repeats: int
    backend: str
    patients: int
    cohort_patches: int
    largest_bag: int


FULL = Scale(15_000, 7, "inductor", 128, 9000, 150_000)
REHEARSAL = Scale(100, 1, "eager", 24, 20, 100)


def one_patient(scale):
    """Rows of ``speed.py``. Each ratio is to the baseline in the same precision, not compiled."""
    half = "float16" if DEVICE == "cuda" and not has_bfloat16() else "bfloat16"
    rows = []
    for precision, backend in ("float32", None), (half, None), (half, scale.backend):
        found = speed.rows(speed.timings(scale.patches, scale.repeats, precision, backend))
        label = {"precision": f"{precision}, compiled" if backend else precision}
        rows += [label | row for row in found if not (backend and row["model"] == speed.BASELINE)]
    return rows


def has_bfloat16():
    return torch.cuda.is_bf16_supported(including_emulation=False)


def epoch(store, precision, workers):
    """The default model's second epoch in a Trainer, with the reading of its bags."""
    data = CohortDataModule(store, fold=None, val_fraction=0, batch_size=16, num_workers=workers)
    module = HyperSurvModule.from_datamodule(data)
    options = QUIET | {"max_epochs": 1, "accelerator": DEVICE, "precision": precision}
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
    taken = seconds(lambda: L.Trainer(**options).fit(module, data), 1)
    return {
        "precision": precision,
        "workers": workers,
        "patients a second": f"{len(data.train_patients) / taken:.3g}",
        "peak GiB": f"{peak_gib(DEVICE):.2f}",
    }


def cohort(scale, workers):
    half = "16-mixed" if DEVICE == "cuda" and not has_bfloat16() else "bf16-mixed"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cohort.zarr")
        simulate_cohort(path, scale.patients, scale.cohort_patches, speed.WIDTH, missing=0)
        settings = ("32-true", 0), ("32-true", workers), (half, workers)
        return [epoch(path, *setting) for setting in settings]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=4, help="loader processes")
    parser.add_argument("--rehearse", action="store_true", help="its figures mean nothing")
    options = parser.parse_args()
    if DEVICE != "cuda" and not options.rehearse:
        parser.error("PyTorch finds no GPU. To try the script without one, add --rehearse.")
    scale = REHEARSAL if options.rehearse else FULL
    print(f"{'A rehearsal, not for the manual: ' * options.rehearse}{machine(DEVICE)}\n")
    print(f"One patient of {scale.patches:,} patches:\n")
    show(one_patient(scale))
    print(f"An epoch of {scale.patients} patients of about {scale.cohort_patches:,} patches:\n")
    show(cohort(scale, options.workers))
    print("Training on one large bag, and validating on another:\n")
    if DEVICE == "cuda":
        torch.cuda.empty_cache()  # The next process needs the memory.
    show([memory.measure(scale.largest_bag)])


if __name__ == "__main__":
    main()
