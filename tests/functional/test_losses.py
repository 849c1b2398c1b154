import pytest
import torch
from helpers import doubles, vectors
from hypothesis import given
from hypothesis import strategies as st

from hypersurv.functional import entailment_loss, genericity_loss, survival_nll


@vectors("nll")
def test_survival_loss(case):
    bins, event = torch.tensor(case["bins"]), torch.tensor(case["event"])
    loss = survival_nll(doubles(case["logits"]), bins, event, case["alpha"])
    assert float(loss) == pytest.approx(case["nll"], rel=1e-6)


@vectors("cones")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_cone_losses(case, dtype):
    text, patches = (doubles(case[name]).to(dtype) for name in ("text", "patches"))
    found = entailment_loss(text, patches, case["beta"]), genericity_loss(text)
    expected = case["entailment"], case["genericity"]
    assert list(map(float, found)) == pytest.approx(expected, rel=1e-5, abs=1e-6)


@given(st.sampled_from([0.0, 1e-8, 0.1, 1.0, 30.0]), st.booleans())
def test_cone_gradients_are_finite_at_any_radius(scale, coincide):
    text = (scale * torch.randn(3, 8)).requires_grad_()
    patches = (text.detach().clone() if coincide else scale * torch.randn(5, 8)).requires_grad_()
    (loss := entailment_loss(text, patches) + genericity_loss(text)).backward()
    assert all(x.isfinite().all() for x in (loss, text.grad, patches.grad))


def test_a_patch_further_along_the_ray_is_inside_the_cone():
    text = doubles([[1.0, 0.0]])
    assert entailment_loss(text, 2 * text) == 0
    assert entailment_loss(text, -text) > 2


def test_extreme_logits_give_a_finite_loss():
    logits = torch.tensor([[1e4, -1e4], [-1e4, 1e4]], requires_grad=True)
    (loss := survival_nll(logits, torch.tensor([1, 0]), torch.tensor([False, True]))).backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("length", [30.0, 700.0, 1e6])
def test_the_cone_losses_stay_right_far_from_the_origin(length):
    text = (length * torch.tensor([[0.6, 0.8]])).double().requires_grad_()
    across = (length * torch.tensor([[0.8, -0.6]])).double().requires_grad_()
    assert genericity_loss(text).item() == pytest.approx(length)
    assert entailment_loss(text, across).item() == pytest.approx(torch.pi)
    assert entailment_loss(length * torch.eye(2)[:1], 2 * length * torch.eye(2)[:1]) == 0
    (entailment_loss(text, across) + genericity_loss(text)).backward()
    assert text.grad.isfinite().all()
    assert across.grad.isfinite().all()
