"""The manual's tables of C-indexes, on any stores that have fold, site, age and stage columns.

Finished runs in the output folder are kept, so the script resumes. Only `paper` needs a GPU.

python benchmarks/accuracy.py blca.zarr brca.zarr luad.zarr ucec.zarr --out runs/tables --jobs 2
"""

import argparse
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import zarr
from hypersurv.workflows.variants import ABLATIONS
from measure import comparison, in_parallel, show

from hypersurv import HyperSurvNetwork, workflows
from hypersurv.core.patient import report_mean
from hypersurv.functional import boltzmann_semantic_score
from hypersurv.studies.survival.fitting import fit_model
from hypersurv.workflows.cv import make_plan, run_folds
from hypersurv.workflows.folder import read_record, run_folder

PUBLISHED = {"blca": 0.701, "brca": 0.691, "luad": 0.688, "ucec": 0.757}  # HyperSurv's paper
CLINICAL, SEEDS, NEW_SEED = {"covariates": ["age", "stage"]}, (0, 1, 2), 2027
PROTOCOLS = {
    "together": {"together": True, "seeds": SEEDS},
    "together, with age and stage": {"together": True, "seeds": SEEDS} | CLINICAL,
    "alone": {"seeds": SEEDS},
    "alone, with age and stage": {"seeds": SEEDS} | CLINICAL,
    "alone, new folds": {"folds": 5, "seeds": [NEW_SEED]},
    "alone, hospital-disjoint folds": {"folds": 5, "disjoint": "site"},
    "alone, outcomes shuffled": {"shuffled": True},
}
RIVALS = {name: {"config": {"model": name}} for name in ("abmil", "snn", "concat", "mcat")}
LONGER = {"batch_size": 64, "lr": 5e-3, "lr_decay": 0.85, "epochs": 8}
BSS_LOSS = {f"bss_weight {w}": {"config": {"bss_weight": w}} for w in (0.0, 0.3, 3.0)} | {
    f"longer, bss_weight {w}": {"config": LONGER | {"bss_weight": w}} for w in (0.0, 3.0)
}
SWEEP = {f"k_t {t} k_p {p}": {"k_t": t, "k_p": p} for t in (8, 16) for p in (32, 16, 64)}
STUDIES = ("protocols", "rivals", "ablations", "sweep", "bss-loss")


def expand(folder, stores, together=False, seeds=(0,), shuffled=False, **options):
    """The folder, stores and options of each cross-validation behind one row."""
    if shuffled:
        stores = [shuffle_outcomes(store, folder / store.name) for store in stores]
    groups = {"all": stores} if together else {store.stem: [store] for store in stores}
    options = {"folds": "fold", "val_fraction": 0.1} | options
    return [
        (folder / (f"{name}-{seed}" if len(seeds) > 1 else name), group, options | {"seed": seed})
        for name, group in groups.items()
        for seed in seeds
    ]


def shuffle_outcomes(store, copy):
    if not copy.exists():
        shutil.copytree(store, scratch := copy.with_suffix(".partial"), dirs_exist_ok=True)
        time, event = (zarr.open_array(scratch / name, mode="r+") for name in ("time", "event"))
        order = np.random.default_rng(0).permutation(time.shape[0])
        time[:], event[:] = time[:][order], event[:][order]
        scratch.rename(copy)
    return copy


def cross_validate(folder, stores, options, baselines, accelerator="cpu", fold=None):
    """What `cv` does, less its page. With a fold, only that fold's model is trained."""
    warnings.simplefilter("ignore")
    if read_record(folder).get("finished"):
        return
    plan, hardware = make_plan(stores, **options), workflows.Hardware(accelerator)
    if fold is not None:
        fit_model(
            plan.data(plan.labels[fold]), plan.config, folder / f"fold_{fold}", hardware, False
        )
        return
    with run_folder(folder, plan.recipe, False) as run:
        run_folds(run, plan, hardware, baselines)


def rows_of(study, stores, out):
    """The cross-validations behind each row of a study's table."""
    variants = {
        "protocols": PROTOCOLS,
        "rivals": {"hypersurv": {}} | RIVALS,
        "ablations": {name: {"config": dict(changes)} for name, changes in ABLATIONS.items()},
        "sweep": {name: {"config": changes} for name, changes in SWEEP.items()},
        "bss-loss": BSS_LOSS,
        "paper": {"paper preset": {"config": "paper"}},
    }[study]
    stores = stores[:1] if study in ("sweep", "bss-loss") else stores
    return {
        name: expand(out / study / name.replace(",", "").replace(" ", "-"), stores, **options)
        for name, options in variants.items()
    }


def metrics(runs):
    return [json.loads((folder / "metrics.json").read_text()) for folder, _, _ in runs]


def by_cohort(values):
    means = pd.DataFrame(values, columns=["cohort", "value"]).groupby("cohort")["value"].mean()
    return {name: f"{x:.3f}" for name, x in [*means.items(), ("mean", means.mean())]}


def show_protocol(name, runs):
    table = workflows.compare({name: [run[0] for run in runs]}, baselines=True)
    rows, found = comparison(table), metrics(runs)
    cohorts = [pair for run in found for pair in run["cohorts"].items()]
    for branch in cohorts[0][1].get("branches", ()):
        values = [(cohort, own["branches"][branch]["c_index"]) for cohort, own in cohorts]
        rows.append({"": f"our {branch} branch alone"} | by_cohort(values))
    best = [(cohort, own["optimistic_best_epoch_c_index"]) for cohort, own in cohorts]
    rows.append({"": "best epoch of each fold (optimistic)"} | by_cohort(best))
    if published := [(name, PUBLISHED[name]) for name, _ in cohorts if name in PUBLISHED]:
        rows.append({"": "the paper's figure"} | by_cohort(published))
    show(rows)
    shares = pd.DataFrame([run["expert_shares"] for run in found])
    pooled = shares.T.groupby(lambda key: key.split("/")[-1]).mean().T
    aperture = max(run["median_half_aperture"] for run in found)
    print(f"Most routing to one expert in a run: {pooled.max(axis=None):.0%}.", end=" ")
    print(f"Widest median half-aperture: {aperture:.0f}°.\n")


@torch.no_grad()
def held_out_bss(folder, stores, options):
    """Each patient's exact BSS among the patients of their held-out fold."""
    scores = []
    for fold, data in make_plan(stores, **options).splits():
        both = [p for p in data.test_patients if p.slides is not None and p.report is not None]
        observer = HyperSurvNetwork.load(folder / f"fold_{fold}" / "model.ckpt").observe(both)
        reference = torch.stack([*map(report_mean, both)])
        scores.append(boltzmann_semantic_score(observer, reference, reduction="none"))
    return torch.cat(scores).numpy()


def bss_columns(scores, plain):
    gain = scores - plain
    low, high = np.quantile(
        np.random.default_rng(0).choice(gain, (1000, len(gain))).mean(axis=1), [0.025, 0.975]
    )
    return {
        "held-out BSS": f"{scores.mean():.3f}",
        "its difference": f"{gain.mean():+.3f} ({low:+.3f} to {high:+.3f})",
    }


def show_study(study, rows, stores, out):
    print(f"## {study}\n")
    if study in ("protocols", "paper"):
        for name, runs in rows.items():
            show_protocol(name, runs)
    elif study in ("ablations", "sweep"):
        command, used = (
            (workflows.sweep, stores[0]) if study == "sweep" else (workflows.ablate, stores)
        )
        show(
            comparison(command(used, out / study, folds="fold", hardware=workflows.Hardware("cpu")))
        )
    else:
        table = workflows.compare({name: [run[0] for run in runs] for name, runs in rows.items()})
        lines, costs = comparison(table), table.groupby("method", sort=False).last()
        for line, cost in zip(lines, costs.itertuples(), strict=True):
            line |= {"parameters": f"{cost.parameters:,.0f}", "training, s": f"{cost.seconds:.0f}"}
        if study == "bss-loss":
            scores = [held_out_bss(*runs[0]) for runs in rows.values()]
            lines = [x | bss_columns(own, scores[0]) for x, own in zip(lines, scores, strict=True)]
        show(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--studies", nargs="+", choices=[*STUDIES, "paper"], default=STUDIES)
    options = parser.parse_args()
    stores, out = options.stores, options.out
    studies = {study: rows_of(study, stores, out) for study in options.studies}
    # On the same folds every seed has the same baselines, so only the first fits them.
    tasks = [
        (
            *run,
            study == "protocols" and run[2]["seed"] == runs[0][2]["seed"],
            "gpu" if study == "paper" else "cpu",
        )
        for study, rows in studies.items()
        for runs in rows.values()
        for run in runs
    ]
    # The paper preset is slow, so its folds train side by side before their runs are scored.
    slow = [
        task for task in tasks if task[-1] == "gpu" and not read_record(task[0]).get("finished")
    ]
    for folder, group, settings, *_ in slow:
        folder.mkdir(parents=True, exist_ok=True)
        record = make_plan(group, **settings).recipe | {"versions": {"hypersurv": "unfinished"}}
        (folder / "run.json").write_text(json.dumps(record))
    in_parallel(cross_validate, [(*task, fold) for task in slow for fold in range(5)], options.jobs)
    in_parallel(cross_validate, tasks, options.jobs)
    for study, rows in studies.items():
        show_study(study, rows, stores, out)


if __name__ == "__main__":
    main()
