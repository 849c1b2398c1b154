"""How often each 95% interval holds the truth, on simulated cohorts.

python benchmarks/coverage.py [--repeats 500] [--only bss survival hazards fitted]
"""

import argparse
import functools
from collections import defaultdict

import numpy as np
import pandas as pd
import torch
from scipy import integrate, stats

from hypersurv.studies import bootstrap
from hypersurv.studies.bss import intervals
from hypersurv.studies.survival import clinical, scores

KS = (1, 5, 20)
FOLDS = 5
LOG_HAZARD_RATIO = 0.7
MEAN_FOLLOW_UP = 1.0
HORIZON = 0.5


def noisy_copies(rng, patients, width):
    """Two observers that are the reference plus less and more noise."""
    reference, noise, more = rng.normal(size=(3, patients, width))
    level = width**0.5 / 4
    return reference + level * noise, reference + 1.5 * level * more, reference


def unrelated(rng, patients):
    """Observers at their chance level."""
    return rng.normal(size=(3, patients, 8))


def hospitals(rng, patients):
    """Twenty hospitals of unequal size explain most of the score, and some patients are hubs."""
    stains, templates = np.random.default_rng(0).normal(size=(2, 20, 16))
    shares = 1 / np.arange(1, 21)
    hospital = rng.choice(20, patients, p=shares / shares.sum())
    disease, noise, more = rng.normal(size=(3, patients, 16))
    report_spread, slide_spread = rng.lognormal(0, 0.3, (2, patients, 1))
    observer = stains[hospital] + 0.3 * disease + slide_spread * noise
    return observer, observer + 1.5 * more, 0.2 * (templates[hospital] + report_spread * disease)


EMBEDDINGS = {
    "noisy copies, 3 wide": functools.partial(noisy_copies, patients=100, width=3),
    "noisy copies, 16 wide": functools.partial(noisy_copies, patients=60, width=16),
    "unrelated": functools.partial(unrelated, patients=100),
    "hospitals": functools.partial(hospitals, patients=200),
}


def bss_intervals(first, second, reference):
    """The estimate and ends of the first observer's score, and of its lead, for each k."""
    spaces = [torch.from_numpy(values).float() for values in (first, second, reference)]
    *observers, wanted = (intervals.ranked_neighbours(values, KS) for values in spaces)
    ahead, behind = (intervals.score_queries(ranks, wanted, spaces[2], KS) for ranks in observers)
    for k, ours, theirs in zip(KS, ahead, behind, strict=True):
        yield ("BSS", k), list(intervals.score_interval(ours).values())
        yield ("difference", k), list(intervals.difference_interval(ours, theirs).values())


def bss_coverage(repeats):
    """The truth is the mean score of all the simulated cohorts."""
    rows = []
    for name, simulate in EMBEDDINGS.items():
        rng, found = np.random.default_rng(2), defaultdict(list)
        for _ in range(repeats):
            spaces = simulate(rng)
            for key, figures in bss_intervals(*spaces):
                found[key].append(figures)
        row = {"embeddings": name, "patients": len(spaces[0])}
        for (figure, k), figures in sorted(found.items()):
            estimate, low, high = np.transpose(figures)
            row[f"{figure}, k = {k}"] = share(holds(low, estimate.mean(), high))
        rows.append(row)
    return rows


def cohort(rng, patients, effect=LOG_HAZARD_RATIO):
    """Exponential times and censoring. ``risk`` is the true score, and ``rival`` a noisy copy."""
    risk, noise = rng.normal(size=(2, patients))
    death = rng.exponential(np.exp(-effect * risk))
    end = rng.exponential(MEAN_FOLLOW_UP, patients)
    event = death < end
    fold = np.empty(patients, int)
    fold[np.argsort(event, kind="stable")] = np.arange(patients) % FOLDS
    columns = {"time": np.minimum(death, end), "event": event, "fold": fold, "cohort": "simulated"}
    names = {"patient_id": np.arange(patients).astype(str)}
    return pd.DataFrame(names | columns | {"risk": risk, "rival": risk + noise})


def comparable_pairs(table):
    """The rows of the earlier and of the later patient, in independent comparable pairs."""
    pairs = np.arange(len(table)).reshape(-1, 2)
    order = table["time"].to_numpy()[pairs].argsort(axis=1)
    pairs = np.take_along_axis(pairs, order, axis=1)
    return pairs[table["event"].to_numpy()[pairs[:, 0]]].T


def true_survival(risk, time):
    return np.exp(-time * np.exp(LOG_HAZARD_RATIO * risk))


@functools.cache
def population_survival(time):
    return integrate.quad(lambda risk: stats.norm.pdf(risk) * true_survival(risk, time), -9, 9)[0]


def concordance_intervals(table, truth):
    ours, theirs = bootstrap.draws(table), bootstrap.draws(table, "rival")
    low, high = bootstrap.interval(ours)
    yield "fold-mean C-index", holds(low, truth["risk"], high)
    low, high = bootstrap.interval(ours - theirs)
    yield "paired gain in C-index", holds(low, truth["risk"] - truth["rival"], high)
    part = table[: len(table) // 4]
    row = clinical.subgroups(part, part[["cohort"]]).iloc[0]
    yield "C-index of a quarter, as a subgroup", holds(row["low"], truth["risk"], row["high"])


def curve_intervals(table):
    curve = scores.kaplan_meier(table)
    for time in 0.05, HORIZON, 1.5:
        truth = population_survival(time)
        row = curve[curve["time"] <= time].iloc[-1]
        yield f"Kaplan-Meier at survival {truth:.2f}", holds(row["low"], truth, row["high"])
    chance = true_survival(table["risk"], HORIZON)
    groups = scores.calibration(table.assign(chance=chance), HORIZON, {})["groups"]
    # The predictions are the true chances, so each fifth's mean prediction is its truth.
    for name, row in ("worst", groups[0]), ("middle", groups[2]), ("best", groups[4]):
        yield f"calibration, {name} fifth", holds(row["low"], row["predicted"], row["high"])


def hazard_ratio_intervals(table):
    # Given the risk, this covariate has no effect, although it goes with the outcome.
    covariates = pd.DataFrame({"spread": np.where(table["rival"] > 0.5, "wide", "local")})
    found = clinical.hazard_ratios(clinical.standardised(table), covariates)
    names = "hazard ratio per SD", "the same, adjusted", "hazard ratio of a covariate"
    truths = np.exp([LOG_HAZARD_RATIO, LOG_HAZARD_RATIO, 0])
    for name, truth, row in zip(names, truths, found.itertuples(), strict=True):
        yield name, holds(row.low, truth, row.high)


def survival_coverage(repeats):
    """The true C-indexes come from a million pairs; the other truths are exact."""
    many = cohort(np.random.default_rng(0), 2_000_000)
    earlier, later = comparable_pairs(many)
    risks = {name: many[name].to_numpy() for name in ("risk", "rival")}
    truth = {name: np.mean(risk[earlier] > risk[later]) for name, risk in risks.items()}

    def checks(table):
        return [*concordance_intervals(table, truth), *curve_intervals(table)]

    return tally(checks, (100, 400), repeats)


def hazard_coverage(repeats):
    return tally(hazard_ratio_intervals, (150,), repeats)


def tally(checks, sizes, repeats):
    rows = defaultdict(dict)
    for patients in sizes:
        rng, covered = np.random.default_rng(patients), defaultdict(list)
        for _ in range(repeats):
            for name, held in checks(cohort(rng, patients)):
                covered[name].append(held)
        for name, held in covered.items():
            rows[name][f"{patients} patients"] = share(held)
    return [{"interval": name} | row for name, row in rows.items()]


def fitted_coverage(repeats, patients=200, features=20):
    """A linear model is fitted in each fold. The truth is those models' mean true C-index."""

    def with_features(rng, count, effect):
        table = cohort(rng, count, effect)
        return table, np.c_[table["risk"], rng.normal(size=(count, features - 1))]

    rows = []
    for effect in 0, LOG_HAZARD_RATIO:
        rng, covered = np.random.default_rng(3), []
        many, values = with_features(rng, 100_000, effect)
        earlier, later = comparable_pairs(many)
        gaps = values[earlier] - values[later]
        for _ in range(repeats):
            table, values = with_features(rng, patients, effect)
            time, event, fold = (table[name].to_numpy() for name in ("time", "event", "fold"))
            risk, truths = np.empty(patients), []
            for held_out in (fold == label for label in range(FOLDS)):
                train = ~held_out
                residual = event[train] - time[train] * event[train].sum() / time[train].sum()
                weights = residual @ values[train]
                risk[held_out] = values[held_out] @ weights
                truths.append(np.mean(gaps @ weights > 0))
            low, high = bootstrap.interval(bootstrap.draws(table.assign(risk=risk)))
            covered.append(holds(low, np.mean(truths), high))
        rows.append({"true log hazard ratio": effect, "fold-mean C-index": share(covered)})
    return rows


def holds(low, truth, high):
    """An interval that could not be computed counts as a miss."""
    return (low <= truth) & (truth <= high)


def share(held):
    return f"{np.mean(held):.1%}"


def show(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print(*("| " + " | ".join(map(str, line)) + " |" for line in lines), "", sep="\n", flush=True)


def main():
    studies = {"bss": bss_coverage, "survival": survival_coverage}
    studies |= {"hazards": hazard_coverage, "fitted": fitted_coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    given = parser.parse_args()
    error = (0.95 * 0.05 / given.repeats) ** 0.5
    print(f"{given.repeats} cohorts for each figure: a standard error of {error:.1%}.\n")
    for name in given.only:
        show(studies[name](given.repeats))


if __name__ == "__main__":
    main()
