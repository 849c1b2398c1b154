"""Peak memory of a whole process that trains and validates the paper preset from a store.

Every layer is routed to TransFusion. A step on a small simulated bag fills the optimiser's state;
then one large bag is trained on, and one is validated.

python benchmarks/memory.py [--patches 15000 150000]
"""

import argparse
import tempfile
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
from measure import DEVICE, isolated, machine, peak_gib, seconds, show
from speed import REPORT, WIDTH, route_to_attention
from torch.utils.data import DataLoader

from hypersurv import CohortDataModule, HyperSurvConfig, HyperSurvModule, collate
from hypersurv.data.readers.slides import Slide
from hypersurv.data.store import Report, writing_store
from hypersurv.text.lexicon import english

IDS = ["A", "B", "C"]


def write(path, patches):
    random, clauses = np.random.default_rng(0), REPORT[0]
    vectors = random.normal(size=REPORT).astype(np.float16)
    spans = (5 * np.arange(clauses)[:, None] + [0, 4]).astype(np.int32)
    report = Report("word " * clauses, spans, np.zeros(clauses, bool), vectors, vectors.mean(0))
    sizes = dict(zip(IDS, (64, patches, patches), strict=True))
    bags = (
        (name, Slide(name, random.standard_normal((size, WIDTH), np.float32), None))
        for name, size in sizes.items()
    )
    with writing_store(path, False) as store:
        outcomes = {name: (1.0 + row, True) for row, name in enumerate(IDS)}
        store.clinical(pd.DataFrame(index=IDS), outcomes, "months", [])
        store.slides(bags, sum(sizes.values()), WIDTH, "simulated")
        genes = pd.DataFrame(random.normal(size=(len(IDS), 1800)), IDS).add_prefix("GENE")
        store.genes(genes, {str(g): list(range(300 * g, 300 * g + 300)) for g in range(6)})
        store.reports(dict.fromkeys(IDS, report), "simulated", english().model_dump(mode="json"))


def fit(path):
    *train, val = CohortDataModule(path, fold=None, val_fraction=0).train_patients
    module = HyperSurvModule.from_patients(train, HyperSurvConfig.paper())
    route_to_attention(module)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = L.Trainer(max_epochs=1, devices=1, num_sanity_val_steps=0, **quiet)
    loaders = [DataLoader(patients, collate_fn=collate) for patients in (train, [val])]
    taken = seconds(lambda: trainer.fit(module, *loaders), 1, warm_up=False)
    row = {"seconds": f"{taken:.1f}", "process peak GiB": f"{peak_gib():.2f}"}
    return row | ({"GPU peak GiB": f"{peak_gib(DEVICE):.2f}"} if DEVICE == "cuda" else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, nargs="+", default=[15_000, 150_000])
    rows = []
    for patches in parser.parse_args().patches:
        with tempfile.TemporaryDirectory() as folder:
            isolated(write, path := Path(folder) / "large.zarr", patches)
            rows.append({"patches": f"{patches:,}"} | isolated(fit, path))
    print(machine(DEVICE))
    show(rows)


if __name__ == "__main__":
    main()
