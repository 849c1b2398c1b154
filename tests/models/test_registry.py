"""Every registered model keeps the contract, is saved whole, and learns a planted risk."""

import dataclasses

import pytest
import torch
from planted import planted
from torch.overrides import TorchFunctionMode

from hypersurv import HyperSurvConfig, HyperSurvNetwork, list_models
from hypersurv.core.errors import InputError
from hypersurv.core.features import Feature, Widths
from hypersurv.functional import concordance_index
from hypersurv.models.base import MODELS, make_model
from hypersurv.models.rival import Rival
from hypersurv.testing import check_model

# Not those that other tests have registered by the time that this file is read.
BUILT_IN = [x for x in list_models() if MODELS.is_built_in(x)]
RIVALS = [name for name in BUILT_IN if issubclass(MODELS.find(name), Rival)]
ALONE = {"linear_weight": 0.0, "auxiliary": []}


@pytest.fixture(scope="module")
def training():
    return planted("additive", 192, seed=0, patches=9)[0]


@pytest.fixture(scope="module")
def held_out():
    return planted("additive", 200, seed=1, patches=9)[0]


def train(network, batches, epochs):
    config = network.config
    optimizer = torch.optim.AdamW(network.parameters(), config.lr, fused=True)
    batches = [network.train().collator(training=True)(batch) for batch in batches]
    for batch in batches * epochs:
        optimizer.zero_grad()
        network(batch).loss.backward()
        optimizer.step()
    return network.eval()


@pytest.mark.parametrize("name", BUILT_IN)
def test_contract(name):
    check_model(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_learns_the_additive_task_and_reloads(name, training, held_out):
    network = HyperSurvNetwork.from_patients(training, HyperSurvConfig(model=name, **ALONE))
    train(network, [training[start::6] for start in range(6)], epochs=5)
    network.save("model.pt")
    with torch.no_grad():
        risk = network(held_out).risk
        reloaded = HyperSurvNetwork.load("model.pt")(held_out[:20]).risk
    time = torch.tensor([patient.time for patient in held_out])
    event = torch.tensor([patient.event for patient in held_out])
    assert concordance_index(risk, time, event) >= 0.62
    torch.testing.assert_close(reloaded, risk[:20], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", RIVALS)
def test_the_published_recipe_trains_on_incomplete_patients(name, training):
    patients = training[:12]
    patients[0] = dataclasses.replace(patients[0], slides=None)
    patients[1] = dataclasses.replace(patients[1], genes=None)
    config = HyperSurvConfig.published(name, dim=16)
    assert (config.patience, config.averaging, config.linear_weight) == (None, 0, 0)
    assert HyperSurvConfig.published(name).dim >= 32 and MODELS.find(name).citation
    network = HyperSurvNetwork.from_patients(patients, config)
    before = network.scores(patients).single()
    after = train(network, [patients], epochs=1).scores(patients).single()
    assert after.isfinite().all() and not torch.equal(before, after)


class Largest(TorchFunctionMode):
    """Records the size of the largest tensor, and of the scores inside fused attention."""

    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.__name__ in ("scaled_dot_product_attention", "multi_head_attention_forward"):
            self.size = max(self.size, args[0][..., 0].numel() * args[1][..., 0].numel())
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("name", RIVALS)
def test_memory_is_linear_in_the_bag(name):
    model = make_model(name, Widths({"slides": 8, "genes": 6}), 1, HyperSurvConfig(model=name))
    shapes = {"slides": (1, 3000, 8), "genes": (1, 1, 6)}
    features = {k: Feature(torch.randn(x), torch.ones(x[:2]).bool()) for k, x in shapes.items()}
    with torch.no_grad(), Largest() as largest:
        model.eval()(features)
    assert 0 < largest.size < 3000**2 / 10


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mcat-2021", {"modalities": ["slides"]}, "needs genes"),
        ("dtfd-mil", {"unimodal_weight": 0}, "first tier"),
        ("dtfd-mil", {"model_options": {"distillation": "best"}}, "one of"),
        ("mmp", {"model_options": {"prototypes": 0}}, "prototypes .* above 0"),
        ("motcat", {"model_options": {"entropy": 1e-3}}, "entropy of 0.02"),
    ],
)
def test_what_cannot_work_is_refused(name, settings, message, training):
    with pytest.raises(InputError, match=message):
        HyperSurvNetwork.from_patients(training[:12], HyperSurvConfig(model=name, **settings))
