from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli
from lifelines import CoxPHFitter
from simulated_risks import simulated
from sksurv.metrics import concordance_index_censored

from hypersurv import workflows
from hypersurv.studies.survival.clinical import hazard_ratios
from hypersurv.studies.survival.comparison import Run, compare_methods


@pytest.mark.slow
def test_a_run_differs_from_itself_by_nothing(run):
    table = workflows.compare([run, run], "out", baselines=True)
    assert table.filter(like="difference").to_numpy().tolist()[:2] == [[0, 0, 0]] * 2
    assert "baseline_slides" in table["method"].tolist()
    shown = pd.read_csv("out/table.csv", index_col="method")
    assert shown.loc["ridge Cox, slides", "modalities"] == "slides"
    assert "Cox, age + stage" in shown.index
    assert "120 simulated patients" in Path("out/methods.txt").read_text()
    assert "toprule" in Path("out/comparison.tex").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.assign(fold=np.arange(len(table)) % 3), "different folds"),
        (lambda table: table.assign(event=1 - table["event"]), "different outcomes"),
        (lambda table: table[1:], "different patients"),
    ],
)
def test_predictions_that_cannot_be_paired_are_refused(run, change, cause):
    table = pd.read_csv(run / "predictions.csv")[["patient_id", "fold", "time", "event", "risk"]]
    table.to_csv("same.csv", index=False)
    assert "+0.000" in cli("compare", run, "theirs=same.csv")
    change(table).to_csv("other.csv", index=False)
    assert cause in cli("compare", run, "other.csv", code=2)


@pytest.mark.slow
def test_intervals_cover_the_true_difference():
    many = simulated(12_000, 999)
    first, second = (
        concordance_index_censored(many["event"], many["time"], many[c])[0]
        for c in ("risk", "worse")
    )
    covered = []
    for seed in range(150):
        table = simulated(150, seed)
        methods = {"a": [Run("a", table)], "b": [Run("b", table.assign(risk=table["worse"]))]}
        row = compare_methods(methods).iloc[1]
        covered.append(row["difference_low"] <= second - first <= row["difference_high"])
    assert 0.9 <= np.mean(covered) <= 0.99


def test_hazard_ratios_equal_lifelines():
    table = simulated(90, 0).reset_index(drop=True).round({"time": 1})
    found = hazard_ratios(table, table[["worse"]].astype(str)).query("model == 'adjusted'")
    fit = CoxPHFitter().fit(
        table.drop(columns=["cohort", "patient_id", "true"]), "time", "event", strata=["fold"]
    )
    expected = fit.summary[["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]]
    np.testing.assert_allclose(found[["hazard_ratio", "low", "high", "p"]], expected, rtol=1e-3)
