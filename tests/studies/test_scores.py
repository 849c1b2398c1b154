"""The figures of metrics.json, against scikit-survival and lifelines on the raw outcomes."""

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines import KaplanMeierFitter
from lifelines.statistics import logrank_test
from scipy import stats
from sksurv import metrics
from sksurv.util import Surv

from hypersurv.studies.survival.clinical import subgroups
from hypersurv.studies.survival.predictions import Predictions
from hypersurv.studies.survival.scores import kaplan_meier, score

EDGES = np.array([0.3, 0.8, 1.5, 3.0])
HORIZON = 1.1


def simulated(count, seed, name="a"):
    rng = np.random.default_rng(seed)
    true = rng.normal(size=count)
    death, end = rng.exponential(np.exp(-true)), rng.exponential(3, count)
    risk = true + 0.5 * rng.normal(size=count)
    columns = {"time": np.minimum(death, end).round(2) + 0.01, "event": (death < end).astype(int)}
    columns |= {"risk": risk, "risk_group": np.where(risk > 0, "high", "low"), "cohort": name}
    ids = [f"{name}{row}" for row in range(count)]
    return pd.DataFrame(columns | {"fold": np.arange(count) % 2, "patient_id": ids})


def curves(table):
    return np.exp(-np.outer(np.exp(table["risk"]), EDGES))


def survival_at(table, times):
    return np.array([np.interp(times, [0, *EDGES], [1, *curve]) for curve in curves(table)])


def outcomes(table):
    return Surv.from_arrays(table["event"].astype(bool), table["time"])


@pytest.fixture(scope="module", params=[0, 1])
def scored(request):
    """One cohort's patients and figures, from folds that hold another cohort too."""
    table = simulated(160, request.param)
    both = pd.concat([simulated(60, 9, "b"), table])
    folds = [
        Predictions(rows, torch.from_numpy(curves(rows)), torch.from_numpy(EDGES), HORIZON)
        for _, rows in both.groupby("fold")
    ]
    return table, score(folds)["cohorts"]["a"]


def test_figures_over_time_equal_scikit_survival(scored):
    table, found = scored
    everyone, expected = outcomes(table), []
    for _, fold in table.groupby("fold"):
        test, risk = outcomes(fold), fold["risk"]
        times = np.linspace(fold["time"][fold["event"] == 1].min(), HORIZON, 10)
        expected.append(
            {
                "c_index": metrics.concordance_index_censored(test["event"], test["time"], risk)[0],
                "uno_c": metrics.concordance_index_ipcw(everyone, test, risk, tau=HORIZON)[0],
                "auc": metrics.cumulative_dynamic_auc(everyone, test, risk, times)[1],
                "integrated_brier": metrics.integrated_brier_score(
                    everyone, test, survival_at(fold, times), times
                ),
            }
        )
    means = pd.DataFrame(expected).mean().to_dict()
    assert {name: found[name] for name in means} == pytest.approx(means, abs=1e-9)


def test_calibration_and_the_log_rank_test_equal_lifelines(scored):
    table, found = scored
    table = table.assign(chance=survival_at(table, [HORIZON])[:, 0])
    fifths = [rows for _, rows in table.groupby(pd.qcut(table["chance"], 5, labels=False))]
    overall = found["calibration"]
    for rows, figures in zip([table, *fifths], [overall, *overall["groups"]], strict=True):
        fit = KaplanMeierFitter().fit(rows["time"], rows["event"])
        assert figures["patients"] == len(rows)
        assert figures["predicted"] == pytest.approx(rows["chance"].mean())
        assert figures["observed"] == pytest.approx(fit.predict(HORIZON))
        if figures["observed"] > 0:
            ends = fit.confidence_interval_.loc[:HORIZON].iloc[-1]
            assert [figures["low"], figures["high"]] == pytest.approx(list(ends))
    deaths = 1 - KaplanMeierFitter().fit(table["time"], table["event"]).predict(HORIZON)
    assert overall["observed_over_expected"] == pytest.approx(deaths / (1 - table["chance"].mean()))
    high, low = (rows for _, rows in table.groupby("risk_group"))
    test = logrank_test(high["time"], low["time"], high["event"], low["event"])
    assert found["log_rank_p"] == pytest.approx(test.p_value, rel=1e-6, abs=0)


def test_the_band_has_width_before_the_first_event_and_after_the_last():
    curve = kaplan_meier(pd.DataFrame({"time": [1, 2, 3, 4, 5], "event": [0, 0, 1, 1, 1]}))
    exact = [stats.binomtest(count, count).proportion_ci().low for count in (5, 5, 4)]
    assert list(curve["low"][:3]) == pytest.approx(exact)
    assert curve["survival"][5] == 0 < curve["high"][5] == curve["high"][4]


def test_a_small_subgroup_that_is_ranked_perfectly_is_not_certain():
    table = simulated(12, 0)
    table = table.assign(time=range(1, 13), risk=range(12, 0, -1), event=[1, 1, 1] + [0] * 9)
    found = subgroups(table, pd.DataFrame({"arm": ["x"] * 8 + ["y"] * 4})).set_index("level")
    assert found.loc["x", "c_index"] == 1
    assert found.loc["x", "low"] == pytest.approx(
        stats.binomtest(3, 3).proportion_ci(0.95, "wilson").low
    )
    assert found.loc["y", ["c_index", "low", "high"]].isna().all()
