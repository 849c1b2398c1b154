import runpy

import numpy as np
import pytest
import torch
from helpers import ROOT
from scipy import stats
from simulated_risks import simulated
from sksurv.metrics import concordance_index_censored

from hypersurv.studies.survival.comparison import Run
from hypersurv.studies.survival.gains import estimate_gain, paired_gains


def seeds(table, signal, count, start=0):
    """Runs whose risks are ``signal`` times the truth, with noise of each seed's own."""
    noise = np.random.default_rng(100 + start).normal(size=(count, len(table)))
    risks = signal * table["true"].to_numpy() + noise
    return [Run("run", table.assign(risk=risk), seed) for seed, risk in enumerate(risks)]


def test_without_variance_from_patients_it_is_the_paired_t_test():
    ours, theirs = torch.randn(2, 4, 1, 1, dtype=torch.float64).expand(2, 4, 1, 50)
    gain = estimate_gain([ours, -theirs])
    expected = stats.ttest_rel(ours[:, 0, 0], theirs[:, 0, 0])
    assert (gain.p, *gain.interval) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


def test_with_unequal_numbers_of_seeds_it_is_welchs_test():
    ours, theirs = (torch.randn(n, 1, 1, dtype=torch.float64).expand(n, 1, 50) for n in (3, 5))
    expected = stats.ttest_ind(ours[:, 0, 0], theirs[:, 0, 0], equal_var=False)
    assert estimate_gain([ours, -theirs]).p == pytest.approx(expected.pvalue)


def test_seeds_that_agree_leave_the_bootstraps_own_error():
    draws = torch.randn(1, 5, 400, dtype=torch.float64)
    gain = estimate_gain([draws.expand(3, 5, 400)])
    assert gain.error == pytest.approx(float(draws.sum(dim=1)[0, 1:].std()))
    assert gain.detectable(1) == pytest.approx(2.8016 * gain.error, rel=1e-4)


@pytest.mark.slow
def test_intervals_cover_patients_and_seeds_and_rarely_claim_a_difference(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks" / "intervals.py"))
    random, gains = np.random.default_rng(0), []
    for case in "reseeded, some fits fail", "another model, as good":
        trials = (
            script["gain_terms"](script["CASES"][case], 2, random, 250, 60) for _ in range(250)
        )
        gains += map(estimate_gain, trials)
    assert 0.92 <= np.mean([gain.interval[0] <= 0 <= gain.interval[1] for gain in gains]) <= 0.98
    assert np.mean([gain.p < 0.05 for gain in gains]) <= 0.05


def test_verdicts_follow_holms_correction():
    table = simulated(450, 0, folds=5)
    signals = {"base": 0.7, "chance": 0.0, "again": 0.7, "better": 1.5}
    methods = {name: seeds(table, x, 3, place) for place, (name, x) in enumerate(signals.items())}
    gains = paired_gains(methods).set_index("method").drop("base")
    assert gains["verdict"].tolist() == ["hurts", "cannot tell", "helps"]
    ordered = gains.sort_values("uncorrected_p")
    holm = np.maximum.accumulate(ordered["uncorrected_p"] * [3, 2, 1])
    np.testing.assert_allclose(ordered["p"], holm)


def test_cohorts_are_averaged_and_a_method_may_lack_one():
    first, second = simulated(90, 0, "a"), simulated(60, 1, "b", folds=2)
    second.loc[second["fold"] == 0, "event"] = False  # A fold with no comparable pair.
    methods = {
        "base": seeds(first, 1, 2) + seeds(second, 1, 2),
        "once": seeds(first, 0, 1, 1) + seeds(second, 0, 1, 1),
        "partial": seeds(second, 2, 2),
    }
    gains = paired_gains(methods).set_index(["method", "cohort"])
    assert list(gains.loc["partial"].index) == ["b"]
    folds = [own for _, own in methods["once"][0].table.groupby("fold")]
    scores = [concordance_index_censored(f["event"], f["time"], f["risk"])[0] for f in folds]
    assert tuple(gains.loc[("once", "a"), ["c_index", "sd"]]) == pytest.approx(
        (np.mean(scores), np.std(scores, ddof=1))
    )
    once, base = gains.loc["once"], gains.loc["base"]
    np.testing.assert_allclose(once["gain"], once["c_index"] - base["c_index"])
    assert once.loc["mean", "gain"] == pytest.approx(once["gain"][["a", "b"]].mean())
    assert (once["low"] < once["gain"]).all()
