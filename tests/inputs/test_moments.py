import pytest
import torch

from hypersurv import Patient
from hypersurv.preprocessing.genes import _shrinkage
from hypersurv.preprocessing.slides import bag_moments


@pytest.mark.parametrize("shape", [(1, 3), (2500, 24), (3, 9000)])
def test_a_bag_read_in_parts_has_the_whole_bags_moments(shape):
    bag = torch.randn(shape).half()
    expected = torch.stack([bag.double().mean(dim=0), bag.double().square().mean(dim=0)])
    torch.testing.assert_close(bag_moments(Patient("A", slides=bag)), expected)


def test_genes_are_damped_alike_with_more_patients_than_genes():
    rows = torch.randn(20, 30)
    wide, tall = _shrinkage(rows), _shrinkage(torch.cat([rows, torch.zeros(20, 30)]))
    torch.testing.assert_close(tall.T @ tall, wide.T @ wide, atol=1e-4, rtol=0)
