"""What `trial` says where the answer is known. Finished runs are kept, so the script resumes.

python benchmarks/verdicts.py luad.zarr --out runs/verdicts [--studies zero fusion reseeded]
"""

import argparse
import sys
import warnings
from pathlib import Path

import pandas as pd
import torch
from measure import show

from hypersurv import Expert, register_expert, simulate_cohort, workflows

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from planted import planted

COMPARISONS = 20


@register_expert("zero")
class Zero(Expert):
    def forward(self, tokens):
        return tokens.with_values(0 * tokens.values)


def zero(store, out):
    """A pool whose only expert erases every token, on a real store with a fold column."""
    variants = {"zeroing expert": {"experts": ["zero"]}}
    return workflows.trial(store, out / "zero", variants=variants, seeds=1, folds="fold")


def fusion(_, out):
    """No fusion layer, on the planted task whose risk is a product of slides and genes."""
    store, variants = out / "interaction.zarr", {"no fusion": {"layers": 0, "experts": ["skip"]}}
    if not store.exists():
        write_store(planted("interaction", 600, seed=0)[0], store)
    options = {"seeds": 2, "folds": 3, "val_fraction": 0.2}
    return workflows.trial(store, out / "fusion", variants=variants, **options)


def reseeded(_, out):
    """Copies of one config that differ in their seeds alone."""
    store = simulate_cohort(out / "small.zarr", 150, patches=8, patch_dim=8, overwrite=True)
    variants = {f"copy {n + 1}": {"seed": n + 1} for n in range(COMPARISONS)}
    options = {"seeds": 2, "folds": 3, "settings": ["epochs=3"]}
    table = workflows.trial(store, out / "reseeded", variants=variants, **options)
    # The intervals are not corrected, so each is what a trial of that copy alone would give.
    claimed = (table["low"] > 0) | (table["high"] < 0)
    return claimed.groupby(table["scope"]).agg(claimed="sum", of="size").reset_index()


def write_store(patients, store):
    folder, ids = store.with_suffix(""), [patient.id for patient in patients]
    (folder / "slides").mkdir(parents=True, exist_ok=True)
    outcomes = pd.DataFrame(
        [{"os_months": p.time, "os_event": int(p.event)} for p in patients], ids
    )
    genes = pd.DataFrame([torch.cat(list(p.genes)).tolist() for p in patients], ids)
    for name, table in ("clinical", outcomes), ("genes", genes.add_prefix("GENE")):
        table.to_csv(folder / f"{name}.csv", index_label="patient_id")
    for patient in patients:
        torch.save(patient.slides, folder / "slides" / f"{patient.id}.pt")
    files = {name: folder / f"{name}.csv" for name in ("clinical", "genes")}
    workflows.build(store, slides=folder / "slides", slide_encoder="simulated", **files)


def main():
    studies = {study.__name__: study for study in (zero, fusion, reseeded)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in options.studies:
        show(studies[name](options.store, options.out).round(3).to_dict("records"))


if __name__ == "__main__":
    main()
