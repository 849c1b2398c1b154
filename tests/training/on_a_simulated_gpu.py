"""Runs a Trainer on the pretend CUDA device, and writes what happened to ``found.json``.

python on_a_simulated_gpu.py [SCENARIO ...]
"""

import simulated_gpu as gpu  # isort: skip

import json
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import lightning as L
import torch
from helpers import loader, make_patients, small, trainer, with_radiology

from hypersurv import CohortDataModule, HyperSurvConfig, HyperSurvModule, simulate_cohort


class Counter(L.Callback):
    def __init__(self):
        self.found = {}

    def start(self, *_):
        gpu.COUNTS.clear()

    def note(self, stage):
        operations = gpu.COUNTS["ops"]
        self.found[stage] = {
            "operations": operations.total() - operations["view"],
            "reads": dict(gpu.COUNTS["read"]),
            "blocking uploads": dict(gpu.COUNTS["upload, blocking"]),
            "uploads": gpu.COUNTS["upload, non_blocking"].total(),
        }

    # An epoch has one step here. Lightning uploads a batch and reads the logged values outside
    # the batch's own hooks.
    on_train_epoch_start = on_validation_epoch_start = start

    def on_validation_start(self, *_):
        self.note("training")

    def on_validation_epoch_end(self, *_):
        self.note("validation")


def on_gpu(**options):
    limits = {f"limit_{stage}_batches": 1 for stage in ("train", "val", "test", "predict")}
    return trainer(accelerator="cuda", devices=1, num_sanity_val_steps=0, **limits | options)


def every_stage(precision, validated, **settings):
    groups = (make_patients(8, patches=8, seed=seed, missing=False) for seed in range(3))
    train, val, test = ([with_radiology(p) for p in own] for own in groups)
    train[0] = replace(train[0], genes=None, report=None)
    module, own = (
        HyperSurvModule.from_patients(train, small(**settings)),
        on_gpu(precision=precision),
    )
    own.fit(module, loader(train), loader(val) if validated else None)
    (tested,) = own.test(module, loader(test), verbose=False)
    (scores,) = own.validate(module, loader(val), verbose=False)
    risk = own.predict(module, loader(test))[0]["risk"]
    return bool(risk.isfinite().all() and 0 <= tested["test/c_index"] + scores["val/c_index"] <= 2)


def counts():
    store = simulate_cohort("big.zarr", patients=24, patches=9000, patch_dim=4, missing=0)
    data = CohortDataModule(store, fold=None, val_fraction=1 / 3)
    # Attention over more landmarks is more arithmetic in just as many operations.
    module = HyperSurvModule.from_datamodule(data, HyperSurvConfig(landmarks=8))
    on_gpu(callbacks=[counter := Counter()]).fit(module, data)
    return counter.found | {"layers": module.config.layers}


def masks():
    patients = make_patients(4, missing=False)
    config = HyperSurvConfig.paper(dim=16, layers=1, experts=["trans"])
    gpu.SDPA.clear()
    on_gpu().fit(HyperSurvModule.from_patients(patients, config), loader(patients, 1))
    return [mask for _, _, mask in gpu.SDPA]


def main():
    scenarios = {
        f"{precision} {validated}": lambda p=precision, v=validated: every_stage(p, v)
        for validated in (False, True)
        for precision in ("bf16-mixed", "16-mixed", "32-true")
    }
    recomputing = {"loss": "cox", "token_budget": 120, "bss_weight": 1.0, "bss_k": 2}
    scenarios["recomputing"] = lambda: every_stage("16-mixed", True, **recomputing)
    scenarios |= {"counts": counts, "masks": masks}
    found = {}
    with gpu.simulated_cuda():
        for name in sys.argv[1:] or scenarios:
            torch.manual_seed(0)
            try:
                found[name] = scenarios[name]()
            except Exception:
                found[name] = traceback.format_exc(limit=-14)
    Path("found.json").write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
