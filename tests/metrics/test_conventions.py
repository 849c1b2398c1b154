import pickle

import pytest
import torch
from helpers import python
from torchmetrics import MetricCollection

from hypersurv import InputError
from hypersurv.functional import boltzmann_semantic_score, concordance_index
from hypersurv.metrics import BoltzmannSemanticScore, ConcordanceIndex


@pytest.fixture(params=["bss", "c_index"])
def case(request):
    if request.param == "bss":
        columns = torch.randn(30, 4), torch.randn(30, 6)
        return BoltzmannSemanticScore(), columns, float(boltzmann_semantic_score(*columns))
    columns = torch.randn(30), torch.rand(30), torch.rand(30) < 0.7
    return ConcordanceIndex(), columns, float(concordance_index(*columns))


def test_batches_clones_and_pickles_give_the_whole_set_value(case):
    metric, columns, expected = case
    for rows in torch.arange(30).split(7):
        metric.update(*(column[rows] for column in columns))
    for own in metric.clone(), pickle.loads(pickle.dumps(metric)), metric:
        assert float(own.compute()) == pytest.approx(expected)
    assert metric.higher_is_better
    assert metric.plot()[0].axes


def test_reset_forgets(case):
    metric, columns, expected = case
    metric.update(*(column.flip(0)[:20] for column in columns))
    metric.reset()
    metric.update(*columns)
    assert float(metric.compute()) == pytest.approx(expected)


def test_a_repeated_patient_counts_once_and_a_clash_is_an_error(case):
    metric, columns, expected = case
    ids = torch.arange(30)
    metric.update(*columns, ids=ids)
    metric.update(*(column[:9] for column in columns), ids=ids[:9])
    assert float(metric.compute()) == pytest.approx(expected)
    metric.update(*(column[:1] for column in columns), ids=ids[5:6])
    with pytest.raises(InputError):
        metric.compute()


def test_a_collection_keeps_each_k():
    observer, reference = torch.randn(2, 40, 3)
    both = MetricCollection({f"k{k}": BoltzmannSemanticScore(k) for k in (2, 9)})
    for rows in torch.arange(40).split(20):
        both.update(observer[rows], reference[rows])
    for k in 2, 9:
        assert both.compute()[f"k{k}"] == boltzmann_semantic_score(observer, reference, k)


def test_imports_are_light():
    script = """
import sys
from hypersurv.cli import main
main(["cv", "--help"], standalone_mode=False)
print("torch" in sys.modules)
import hypersurv.metrics
print("sksurv" in sys.modules)
"""
    assert python("-c", script).split()[-2:] == ["False", "False"]
    script = "import sys, hypersurv.metrics; print('transformers' in sys.modules)"
    assert python("-c", script).split()[-1] == "False"
