"""A pretend CUDA device finds device mix-ups and counts waits. It says nothing of speed."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("simulated_gpu"),
    pytest.mark.skipif(torch.version.cuda is not None, reason="needs PyTorch's CPU build"),
    pytest.mark.skipif(not shutil.which("g++"), reason="needs g++"),
]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder, script = (
        tmp_path_factory.mktemp("gpu"),
        Path(__file__).with_name("on_a_simulated_gpu.py"),
    )
    python(script, cwd=folder, env={"PYTHONPATH": str(ROOT / "tests")}, timeout=400)
    return json.loads((folder / "found.json").read_text())


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_fit_validate_test_and_predict(found, precision, validated):
    assert found[f"{precision} {validated}"] is True


def test_recomputed_packs_and_a_loss_on_risk(found):
    assert found["recomputing"] is True


@pytest.mark.parametrize(("stage", "packs"), [("training", 1), ("validation", 2)])
def test_a_step_is_lean(found, stage, packs):
    """Validation has a second pack: the slides alone, for BSS."""
    step = found["counts"][stage]
    assert 100 < step["operations"] <= 2500
    assert sum(step["reads"].values()) <= packs * found["counts"]["layers"] + 1
    assert step["blocking uploads"] == {}
    assert 0 < step["uploads"] <= 40  # One for each tensor of the batch, not for each patient.


def test_unpadded_attention_passes_no_mask(found):
    assert found["masks"] == [None]
