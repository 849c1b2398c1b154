import pytest
import torch
from helpers import QUICK_FLAGS, make_patients, python, small
from torch import nn

from hypersurv import Expert, HyperSurvNetwork, InputError, register_expert
from hypersurv.core.registry import EXPERTS
from hypersurv.core.settings import resolve_config
from hypersurv.data.cohort import Cohort


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    EXPERTS.names()
    monkeypatch.setattr(EXPERTS, "entries", dict(EXPERTS.entries))


def define():
    @register_expert("mine")
    class Mine(Expert):
        def __init__(self, dim, gain=1.0):
            super().__init__(dim)
            self.mix, self.gain = nn.Linear(dim, dim), gain

        def forward(self, tokens):
            self.seen = tokens
            change = self.gain * self.mix(tokens.values)
            size = (change.square().mean(dim=2) * tokens.mask).sum(dim=1)
            return tokens.with_values(tokens.values + change).with_loss("size", size)

    return Mine


def test_a_cell_may_run_twice_but_a_name_has_one_owner():
    define()
    latest = define()
    assert EXPERTS.find("mine") is latest
    with pytest.raises(InputError, match="mine"):
        register_expert("mine")(type("Other", (Expert,), {}))


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'trans'"):
        HyperSurvNetwork.from_patients(make_patients(), small(experts=["tran"]))


def test_options_pools_coordinates_and_a_weighted_loss(store):
    define()
    settings = ["experts=[[mine], [skip, snn]]", "expert_options.mine.gain=1e-1"]
    config = resolve_config(small(), [*settings, "loss_weights.size=0"])
    patients = list(Cohort(store).patients)[:30]
    network = HyperSurvNetwork.from_patients(patients, config).eval()
    without = network(patients)
    network.config.loss_weights = {"size": 2.0}
    weighted = network(patients)
    expert = network.model.layers[0].experts[0]
    assert expert.gain == 0.1
    assert expert.seen.coords[expert.seen.mask & (expert.seen.modality == 0)].isfinite().all()
    torch.testing.assert_close(weighted.loss - without.loss, 2 * weighted.terms["size"].mean())


def test_a_checkpoint_names_its_missing_plug_in():
    define()
    HyperSurvNetwork.from_patients(make_patients(), small(experts=["mine"])).save("m.ckpt")
    del EXPERTS.entries["mine"]
    with pytest.raises(InputError, match="(?si)'mine'.*import|import.*'mine'"):
        HyperSurvNetwork.load("m.ckpt")


@pytest.mark.slow
def test_an_installed_plug_in_is_found_by_the_command(store, tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "halving.py").write_text("""
from hypersurv import Expert, register_expert

@register_expert("halve")
class Halve(Expert):
    def forward(self, tokens):
        return tokens.with_values(tokens.values / 2)
""")
    (package / "pyproject.toml").write_text("""
[project]
name = "halving"
version = "1"
entry-points."hypersurv.experts".halve = "halving:Halve"
""")
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", package)
    flags = [*QUICK_FLAGS, "--folds", 2, "--set", "experts=halve,skip"]
    python("-m", "hypersurv", "cv", store, "--out", "run", *flags, env={"PYTHONPATH": "site"})
    assert "train/share/0/halve" in (tmp_path / "run" / "history.csv").read_text()
