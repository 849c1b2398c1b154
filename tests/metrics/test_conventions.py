import pickle

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import python
from lightning.pytorch.loggers import CSVLogger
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


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_text_identifiers_work_as_numbers_do(case, kind):
    metric, columns, expected = case
    names = [f"Zoë\n{row}" for row in range(28)] + ["7", "007"]
    metric.update(*columns, ids=kind(names))
    metric(*(column[:9] for column in columns), ids=kind(names[:9]))
    assert float(metric.compute()) == pytest.approx(expected)
    metric.update(*(column[:1] for column in columns), ids=kind(["007"]))
    with pytest.raises(InputError, match="007"):
        metric.compute()


def test_ties_go_to_the_lower_text_identifier_in_any_order():
    observer, reference = torch.randint(2, (2, 30, 3)).float()
    metric, order = BoltzmannSemanticScore(), torch.randperm(30)
    metric.update(observer[order], reference[order], [f"P{row:02}" for row in order.tolist()])
    assert metric.compute() == boltzmann_semantic_score(observer, reference)


def test_identifiers_that_are_missing_or_of_two_kinds_are_refused(case):
    metric, columns, _ = case
    for ids in ["a"], [None, *"a" * 29], [1, *"a" * 29], torch.rand(30):
        with pytest.raises(InputError, match="ids must"):
            metric.update(*columns, ids=ids)
    metric.update(*columns, ids=torch.arange(30))
    metric.update(*columns, ids=list(map(str, range(30))))
    with pytest.raises(InputError, match="some of each"):
        metric.compute()


def test_a_call_scores_its_batch_and_a_refused_one_loses_nothing():
    observer, reference = torch.randn(2, 30, 4)
    metric = BoltzmannSemanticScore()
    for rows in torch.arange(30).split(10):
        batch = observer[rows], reference[rows]
        assert metric(*batch) == boltzmann_semantic_score(*batch)
        for wrong, cause in (observer[:, :3], "width"), (observer / 0, "infinite"):
            with pytest.raises(InputError, match=cause):
                metric(wrong, reference)
    metric.update(observer[:0], reference[:0])
    assert metric.compute() == boltzmann_semantic_score(observer, reference)


def test_lightning_logs_a_called_metric_by_step_and_by_epoch(case):
    metric, columns, expected = case

    class Logging(L.LightningModule):
        def validation_step(self, batch):
            steps.append(float(self.metric(*batch)))
            self.log("score", self.metric, on_step=True, on_epoch=True)

    module, steps, logger = Logging(), [], CSVLogger("logs")
    module.metric = metric
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*columns), 15)
    trainer = L.Trainer(accelerator="cpu", logger=logger, enable_progress_bar=False)
    (result,) = trainer.validate(module, loader, verbose=False)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")["score_step"].dropna()
    assert list(logged) == pytest.approx(steps)
    assert result["score_epoch"] == pytest.approx(expected)


@pytest.mark.slow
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
