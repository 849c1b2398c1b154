"""Validation patients decide when to stop and how much the network counts, during fit alone."""

import copy
import functools
from dataclasses import replace

import lightning as L
import pytest
import torch
from helpers import loader, make_patients, small, trainer
from planted import planted
from scipy.stats import beta

from hypersurv import HyperSurvConfig, HyperSurvModule, HyperSurvWarning
from hypersurv.training.evidence import Evidence


class History(L.Callback):
    def __init__(self):
        self.rows = []

    def on_train_epoch_end(self, trainer, module):
        self.rows.append({name: float(x) for name, x in trainer.callback_metrics.items()})


def evidence(count, informed):
    risk, noise = torch.randn(2, count, generator=torch.Generator().manual_seed(0)) * 1.2
    time = torch.empty(count).exponential_(generator=torch.Generator().manual_seed(1)) / risk.exp()
    scores = (risk, noise) if informed else (noise, risk)
    return Evidence(
        *scores, torch.zeros(count), time, torch.ones(count).bool(), torch.zeros(count).long()
    )


def test_the_share_follows_the_evidence_and_few_events_leave_it_near_the_prior():
    config = HyperSurvConfig()
    assert evidence(300, True).share(config) > 0.85
    assert evidence(300, False).share(config) < 0.1
    assert evidence(1, True).share(config) == pytest.approx(beta.median(0.5, 3.5), abs=0.01)
    assert evidence(6, True).share(config) < 0.65


def test_wider_scores_get_a_smaller_share_before_any_event():
    given = evidence(50, True)._replace(event=torch.zeros(50).bool())
    share = given._replace(network=4 * given.linear.flip(0)).share(HyperSurvConfig())
    assert 4 * share / (4 * share + 1 - share) == pytest.approx(beta.median(0.5, 3.5), abs=0.02)


def test_a_fit_stops_and_ends_on_its_best_model():
    train, val, history = make_patients(48), make_patients(32, seed=1), History()
    module = HyperSurvModule.from_patients(train, small(patience=2, lr=0.05))
    (own := trainer(max_epochs=30, callbacks=[history])).fit(module, loader(train), loader(val))
    assert len(history.rows) < 30
    assert (
        history.rows[-1]["val/loss"] == history.rows[-3]["val/loss"] != history.rows[-2]["val/loss"]
    )
    assert history.rows[-1]["val/epoch"] == len(history.rows) - 2 >= module.config.earliest_epoch
    before = copy.deepcopy(module.state_dict())
    (scores,) = own.validate(module, loader(val), verbose=False)
    assert scores == pytest.approx({name: history.rows[-1][name] for name in scores}, abs=1e-5)
    own.validate(module, loader(make_patients(seed=2)), verbose=False)
    own.test(module, loader(make_patients(seed=3)), verbose=False)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)


def test_without_validation_the_share_is_the_stated_one():
    module = HyperSurvModule.from_patients(
        patients := make_patients(), small(unvalidated_share=0.2)
    )
    with pytest.warns(HyperSurvWarning, match="no validation patients"):
        trainer().fit(module, loader(patients))
    assert module.network.network_share == pytest.approx(0.2)


def test_all_of_the_networks_score_passes_through_the_experts(plugins):
    module = HyperSurvModule.from_patients(
        patients := make_patients(), small(experts=["test-zero"])
    )
    (own := trainer()).fit(module, loader(patients), loader(make_patients(seed=1)))
    assert own.callback_metrics["val/network_c_index"] == 0.5
    assert own.callback_metrics["val/linear_c_index"] != 0.5


@pytest.mark.parametrize("layers", [0, 1])
def test_without_layers_no_modality_reaches_anothers_embedding(layers):
    patients = make_patients(missing=False)
    config = small(layers=layers, experts=["skip"], shared_expert=None, linear_weight=0)
    module = HyperSurvModule.from_patients(patients, config)
    trainer().fit(module, loader(patients))
    other = replace(patients[0], genes=patients[1].genes)
    first, second = module.network.eval()([patients[0], other]).embedding[:, : config.dim]
    assert torch.allclose(first, second, atol=1e-6) == (layers == 0)


def test_the_gates_centre_is_averaged_with_its_weights():
    class Centres(L.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            seen.append(module.network.model.layers[0].gate.centre.clone())

    patients, seen = make_patients(), []
    module = HyperSurvModule.from_patients(patients, small(averaging=0.1, linear_weight=0))
    trainer(max_epochs=2, callbacks=[Centres()]).fit(module, loader(patients))
    expected = functools.reduce(lambda mean, new: 0.1 * mean + 0.9 * new, seen)
    assert not torch.allclose(expected, seen[-1], atol=1e-5)
    torch.testing.assert_close(module.network.model.layers[0].gate.centre, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "least"), [("interaction", 0.66), ("grounded", 0.69)])
def test_the_default_learns_what_the_linear_branch_cannot(kind, least):
    train, test, val = (
        planted(kind, n, seed, patches=16)[0] for seed, n in enumerate((600, 400, 150))
    )
    module, own = HyperSurvModule.from_patients(train), trainer(max_epochs=8)
    own.fit(module, loader(train, 32, shuffle=True), loader(val, 150))
    assert own.callback_metrics["train/inside_cone"] > 0.6
    assert own.callback_metrics["train/half_aperture"] < 60
    (scores,) = own.test(module, loader(test, 200), verbose=False)
    assert scores["test/c_index"] > max(least, scores["test/linear_c_index"] + 0.04)
