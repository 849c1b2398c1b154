import pandas as pd
import pytest
import torch
from helpers import NO_NOISE, QUICK_FLAGS, cli, gradients, make_patients, needs_gpu, small, trainer

from hypersurv import CohortDataModule, HyperSurvConfig, HyperSurvModule, HyperSurvNetwork
from hypersurv.functional import boltzmann_semantic_score, concordance_index

pytestmark = needs_gpu


@pytest.mark.parametrize(
    "settings", [{}, {"attention": "exact"}, {"token_budget": 30}, {"model": "mcat"}]
)
def test_the_gpu_gives_the_cpus_loss_and_gradients(settings):
    patients, results = make_patients(patches=40), []
    for device in "cpu", "cuda":
        torch.manual_seed(0)
        config = small(**NO_NOISE, micro_batch=32, **settings)
        network = HyperSurvNetwork.from_patients(patients, config).to(device)
        (loss := network(patients).loss).backward()
        results.append((loss, gradients(network), network.eval()(patients).risk))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("config", [small(bss_weight=1, token_budget=200), HyperSurvConfig.paper()])
def test_fitting_in_each_precision(store, config, precision):
    module = HyperSurvModule.from_datamodule(data := CohortDataModule(store), config)
    (own := trainer(accelerator="cuda", devices=1, precision=precision)).fit(module, data)
    assert all(
        own.callback_metrics[f"val/{name}"].isfinite() for name in ("loss", "c_index", "bss")
    )


def test_metrics_stay_on_the_gpu_and_agree():
    pair, outcomes = torch.randn(2, 5000, 64), (*torch.rand(2, 500), torch.rand(500) < 0.5)
    for function, columns in (boltzmann_semantic_score, pair), (concordance_index, outcomes):
        found = function(*(column.cuda() for column in columns))
        assert found.is_cuda
        assert float(found) == pytest.approx(float(function(*columns)), abs=1e-6)


def test_a_gpu_run_predicts_on_the_cpu(store, other_store):
    cli("cv", store, "--out", "run", "--folds", 2, *QUICK_FLAGS, "--accelerator", "gpu")
    for name in "cpu", "gpu":
        cli("predict", "run", other_store, "--out", f"{name}.csv", "--accelerator", name)
    pd.testing.assert_frame_equal(pd.read_csv("cpu.csv"), pd.read_csv("gpu.csv"), atol=1e-3)
