import numpy as np
import pytest
import torch
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from hypersurv.functional.ridge import cox_loss, ridge_fit, squared_loss
from hypersurv.linear.design import Design, Prior
from hypersurv.linear.evidence import supported_prior


def cohort(effect, count=300):
    random = np.random.default_rng(0)
    features = random.normal(size=(count, 6))
    time = np.ceil(random.exponential(20 * np.exp(-effect * features[:, 0])))
    return features, time, random.random(count) < 0.7


def likelihood(time, event):
    return cox_loss(time, event, np.zeros(len(time), int), np.zeros(len(time)))


def test_the_fit_is_scikit_survivals_ridge_cox():
    features, time, event = cohort(1.0)
    blocks = [{"x": torch.tensor(row)} for row in features]
    design = Design(blocks, torch.zeros(len(blocks)).long(), 1, {"x": Prior(0.1, 0.5)})
    weights = design.model(ridge_fit(design, likelihood(time, event))).weights["x"][0]
    penalty = features.var(axis=0).sum() / 0.1
    reference = CoxPHSurvivalAnalysis(alpha=penalty).fit(features, Surv.from_arrays(event, time))
    np.testing.assert_allclose(weights, reference.coef_, atol=1e-3)


def test_a_squared_loss_gives_the_normal_equations():
    features, target, kept = cohort(1.0, 30)
    found = ridge_fit(features, squared_loss(target, 2.0 * kept))
    rows = features[kept]
    expected = np.linalg.solve(2 * rows.T @ rows + np.eye(6), 2 * rows.T @ target[kept])
    np.testing.assert_allclose(found, expected, atol=1e-2)


@pytest.mark.parametrize(("effect", "factors"), [(0.0, [1]), (2.0, [27])])
def test_the_slides_prior_widens_only_with_evidence(effect, factors):
    features, time, event = cohort(effect)
    blocks, usual = [{"slides": torch.tensor(row)} for row in features], Prior(0.05, 0.3)
    cohorts = torch.zeros(len(blocks)).long()
    found = supported_prior("slides", usual, blocks, cohorts, likelihood(time, event), event)
    assert round(found.variance / usual.variance) in factors
