import numpy as np
import pytest
import torch

from hypersurv import Patient
from hypersurv.preprocessing.base import COLUMNS_AT_ONCE, Scaler
from hypersurv.preprocessing.genes import quantile_knots, shrinkage
from hypersurv.preprocessing.slides import bag_moments


@pytest.mark.parametrize("shape", [(1, 3), (2500, 24), (3, 9000)])
def test_a_bag_read_in_parts_has_the_whole_bags_moments(shape):
    bag = torch.randn(shape).half()
    expected = torch.stack([bag.double().mean(dim=0), bag.double().square().mean(dim=0)])
    torch.testing.assert_close(bag_moments(Patient("A", slides=bag)), expected)


@pytest.mark.parametrize("shape", [(20, 30), (40, 30)])
def test_each_component_is_damped_by_its_share_of_the_variance(shape):
    rows = torch.randn(shape)
    components = shrinkage(rows, 0.1)
    before = torch.linalg.svdvals(rows).square()
    after = torch.linalg.svdvals(rows - rows @ components.T @ components).square()
    torch.testing.assert_close(
        after, before / (1 + before / (0.1 * before.sum())), rtol=1e-3, atol=0
    )


def test_a_scaler_fitted_in_parts_has_each_cohorts_moments():
    values, cohort = torch.randn(30, 2 * COLUMNS_AT_ONCE + 5), torch.arange(30) % 2
    values[torch.rand_like(values) < 0.1] = torch.nan
    scaler = Scaler.fit(values, cohort, 2)
    for index in range(2):
        rows = values[cohort == index].double().numpy()
        np.testing.assert_allclose(scaler.mean[index], np.nanmean(rows, axis=0), rtol=1e-6)
        np.testing.assert_allclose(1 / scaler.scale[index], np.nanstd(rows, axis=0), rtol=1e-6)


def test_the_knots_are_quantiles_of_the_known_values():
    values = torch.randn(150, 4)
    values[:49, 0] = torch.nan
    knots = quantile_knots(values)
    shares = (np.arange(knots.shape[1]) + 0.5) / knots.shape[1]
    expected = np.nanquantile(values.numpy(), shares, axis=0, method="inverted_cdf")
    np.testing.assert_array_equal(knots, expected.T)
