import pytest
import torch

from hypersurv import Patient
from hypersurv.preprocessing.genes import shrinkage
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
