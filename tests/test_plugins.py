"""Each kind of plug-in, and an extra modality: in a plain Trainer and through the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    PLUG_INS,
    QUICK_FLAGS,
    cli,
    loader,
    make_patients,
    small,
    trainer,
    with_radiology,
)

import hypersurv as hs
from hypersurv.testing import check_loss, check_pooling

pytestmark = pytest.mark.filterwarnings("ignore::hypersurv.HyperSurvWarning")


@pytest.mark.parametrize("name", PLUG_INS)
def test_a_plug_in_trains_and_reloads(plugins, name):
    patients = [with_radiology(p) for p in make_patients(32)]
    module = hs.HyperSurvModule.from_patients(patients, small(**PLUG_INS[name]))
    before = module.eval()(patients).risk
    (own := trainer()).fit(module, loader(patients), loader(make_patients(16, seed=1)))
    own.save_checkpoint("m.ckpt")
    after = module.eval()(patients).risk
    assert not torch.equal(before, after)
    assert torch.equal(
        hs.HyperSurvModule.load_from_checkpoint("m.ckpt").eval()(patients).risk, after
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [["model=test-mean"], ["pooling=test-peak", "loss=test-pairs"]],
    ids=["model", "parts"],
)
def test_a_plug_in_gets_every_command(plugins, store, other_store, settings):
    flags = [*QUICK_FLAGS, *(part for setting in settings for part in ("--set", setting))]
    cli("cv", store, "--out", "run", "--folds", 2, "--plugin", plugins, *flags)
    assert (
        json.loads(Path("run/metrics.json").read_text())["baselines"]["joint_linear"]["c_index"]
        > 0.6
    )
    cli("predict", "run", other_store, "--out", "p.csv", "--plugin", plugins)
    assert pd.read_csv("p.csv")["risk"].nunique() > 50
    cli("evaluate", "run", other_store, "--out", "outside", "--plugin", plugins)
    scored = pd.read_csv("outside/predictions.csv")
    np.testing.assert_allclose(scored["risk"], pd.read_csv("p.csv")["risk"])
    assert "% of the weight" in hs.workflows.explain("run", store, "S0-0003").read_text()
    assert "run" in cli("compare", "run", "--baselines")


def test_a_users_model_stands_alone_unless_it_is_asked_to_be_wrapped(plugins, store):
    patients = hs.CohortDataModule(store).train_patients
    alone = hs.HyperSurvNetwork.from_patients(patients, hs.HyperSurvConfig(model="test-mean"))
    assert (alone.model.outputs, alone.network_share, alone.linear.auxiliary) == (1, 1.0, None)
    asked = {"linear_weight": 1.0, "auxiliary": ["stage"], "covariates": ["age"]}
    risks = [
        hs.HyperSurvNetwork.from_patients(patients, small(model=name, **asked))
        .eval()(patients)
        .risk
        for name in ("test-mean", "hypersurv")
    ]
    torch.testing.assert_close(*risks)


@pytest.mark.parametrize(
    ("settings", "hint"),
    [({"model": "abmill"}, "abmil"), ({"pooling": "guide"}, "guided"), ({"loss": "coxx"}, "cox")],
)
def test_a_mistyped_name_suggests_the_nearest(settings, hint):
    with pytest.raises(ValueError, match=f"Did you mean '{hint}'"):
        hs.HyperSurvNetwork.from_patients(make_patients(), small(**settings))


def test_a_plug_in_file_that_fails_is_named():
    Path("broken.py").write_text("import no_such_package")
    assert "broken.py failed to load" in cli("experts", "--plugin", "broken.py", code=2)


def test_extras_pass_by_an_expert_that_does_not_declare_them(plugins):
    patients = [with_radiology(p) for p in make_patients()]
    config = small(experts=["test-zero"], shared_expert=None, layers=1)
    network = hs.HyperSurvNetwork.from_patients(patients, config)
    lone = hs.Patient("lone", extras=patients[0].extras)
    embedding = network([*patients, lone]).embedding.unflatten(1, (4, -1))
    assert len(network.model.layers[0].experts[0].sizes) == 3
    assert not embedding[:, :3].any()
    assert embedding[:, 3].any(dim=1).all()


@pytest.mark.parametrize("expert", ["trans", "snn", "product"])
def test_the_built_in_experts_fuse_extras(expert):
    patients = [with_radiology(p) for p in make_patients(missing=False)]
    config = small(experts=[expert], shared_expert=None, layers=1, pooling="attention")
    config.residual_snn = False  # The residual form starts as the identity.
    network = hs.HyperSurvNetwork.from_patients(patients, config)
    before = network.eval()(patients).embedding[:, :16]
    patients[0].extras["radiology"] += 1
    assert (network(patients).embedding[:, :16] != before).any(dim=1).tolist()[:2] == [True, False]


def test_a_given_list_of_modalities_is_exact():
    patients = [with_radiology(p) for p in make_patients()]
    network = hs.HyperSurvNetwork.from_patients(patients, small(modalities=["genes", "radiology"]))
    assert list(network.model.widths) == ["genes", "radiology"]
    with pytest.raises(hs.InputError, match="Did you mean 'radiology'"):
        hs.HyperSurvNetwork.from_patients(patients, small(modalities=["radiolog"]))


@pytest.mark.slow
def test_cv_finds_a_signal_that_lies_only_in_an_extra_modality():
    random, ids = (
        np.random.default_rng(0),
        pd.Index([f"P{n}" for n in range(200)], name="patient_id"),
    )
    risk = 1.5 * random.normal(size=200)
    outcomes = {"time": random.exponential(30 * np.exp(-risk)), "event": random.random(200) < 0.8}
    pd.DataFrame(outcomes, ids).astype({"event": int}).to_csv("clinical.csv")
    for name, signal in ("genes", 0), ("radiology", risk[:, None]):
        values = (random.normal(size=(200, 12)) + signal).round(4)
        pd.DataFrame(values, ids).add_prefix(name.upper()).to_csv(f"{name}.csv")
    flags = [
        "--time-unit",
        "months",
        "--genes",
        "genes.csv",
        "--modality",
        "radiology=radiology.csv",
    ]
    cli("build", "c.zarr", "--clinical", "clinical.csv", *flags)
    found = hs.workflows.cv("c.zarr", "run", folds=2, masking=True, settings=["epochs=5"])
    scores = {k: x["c_index"] for key in ("baselines", "branches") for k, x in found[key].items()}
    assert min(found["c_index"], scores["radiology"], scores["linear"]) > 0.72
    assert scores["network"] > 0.65
    assert (
        found["masking"]["radiology"]["c_index"] > 0.72 > 0.6 > found["masking"]["genes"]["c_index"]
    )


@pytest.mark.parametrize("name", hs.list_poolings())
def test_the_poolings_keep_the_contract(name):
    check_pooling(name)


@pytest.mark.parametrize("name", hs.list_losses())
def test_the_losses_keep_the_contract(name):
    check_loss(name)


@pytest.mark.parametrize(
    ("rule", "pool"),
    [
        ("shape", lambda values, mask: values),
        ("padding", lambda values, mask: values.mean(dim=1)),
        ("batch mates", lambda values, mask: values[:, 0] - values[:, 0].mean(dim=0)),
        ("gradients", lambda values, mask: values[:, 0].detach()),
    ],
)
def test_a_broken_pooling_is_caught(rule, pool):
    with pytest.raises(AssertionError, match=f"\n{rule}: "):
        check_pooling(type("Broken", (hs.Pooling,), {"forward": staticmethod(pool)}))


@pytest.mark.parametrize(
    ("rule", "loss"),
    [
        ("no event", lambda risk, event: -risk[event].mean()),
        ("order", lambda risk: risk[-1] - risk[0]),
        ("direction", lambda risk, time: -(risk * time).mean()),
    ],
)
def test_a_broken_loss_is_caught(rule, loss):
    with pytest.raises(AssertionError, match=f"\n{rule}: "):
        check_loss(loss)
