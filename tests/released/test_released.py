"""What release 0.1.0 wrote opens whole and predicts the same, and its examples still run."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import run_script, trainer

from hypersurv import CohortDataModule, HyperSurvModule, HyperSurvNetwork, Patient, workflows

pytestmark = pytest.mark.filterwarnings("ignore::hypersurv.HyperSurvWarning")
MODELS = ["default", "covariates", "paper", "abmil", "snn", "concat", "mcat"]
EXAMPLES = ["bss_in_any_model", "custom_trainer", "many_devices"]
EXAMPLES += ["new_expert", "new_metric", "own_dataset"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_same_table(found, path):
    expected = pd.read_csv(path)
    pd.testing.assert_frame_equal(
        found[expected.columns], expected, check_dtype=False, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("name", [*MODELS, "together", "cv", "trainer"])
def test_a_released_model_predicts_the_same(released, name):
    like = "second" if name == "together" else None
    found = workflows.predict(released / name, released / "new.zarr", as_cohort=like)
    assert_same_table(found, released / f"{name}.csv")


def test_a_released_run_keeps_its_baselines_and_branches(released):
    workflows.evaluate(released / "cv", released / "new.zarr", "out")
    assert_same_table(pd.read_csv("out/predictions.csv"), released / "evaluated.csv")


def test_a_released_network_reads_reports_as_it_did(released):
    saved = torch.load(released / "network.pt")
    patients = [Patient(**row) for row in saved.pop("patients")]
    HyperSurvNetwork.load(released / "network.ckpt").save("again.ckpt")
    for path in released / "network.ckpt", "again.ckpt":
        network = HyperSurvNetwork.load(path)
        output = network(patients)
        found = {"risk": output.risk, "survival": output.survival}
        found["observer"] = network.observe(patients)
        torch.testing.assert_close(found, saved, atol=1e-4, rtol=0)


def test_a_released_lightning_checkpoint_loads_and_resumes(released):
    path = released / "trainer" / "model.ckpt"
    module = HyperSurvModule.load_from_checkpoint(path).eval()
    risk = module(CohortDataModule(released / "new.zarr").cohorts[0].patients).risk
    expected = pd.read_csv(released / "trainer.csv")["risk"]
    assert risk.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    resumed = trainer(max_epochs=3)
    resumed.fit(module, CohortDataModule(released / "first.zarr"), ckpt_path=path)
    assert resumed.global_step == 6


def test_a_released_store_opens_whole(released):
    summary = workflows.inspect(released / "first.zarr")
    assert (summary["patients"], summary["gene_columns"]) == (48, 72)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_example_runs_unchanged(released, store, name):
    assert ": " in run_script(released / "examples" / f"{name}.py", store)
