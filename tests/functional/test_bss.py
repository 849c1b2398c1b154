import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import doubles, vectors
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from hypersurv import HyperSurvWarning, InputError
from hypersurv.functional import boltzmann_semantic_score as bss
from hypersurv.functional import smooth_bss_loss
from hypersurv.functional.bss import bss_chance, query_scores
from hypersurv.functional.neighbours import nearest


@vectors("bss")
def test_expected_values(case):
    scores = bss(doubles(case["observer"]), doubles(case["reference"]), case["k"], "none")
    assert scores.tolist() == pytest.approx(case["per_query"], abs=1e-6)


@given(st.integers(0, 999), st.integers(3, 60), st.sampled_from([0.0, 1e4]), st.booleans())
def test_search_equals_sorting_all_distances(seed, count, offset, ties):
    rng = np.random.default_rng(seed)
    points = (rng.integers(0, 3, (count, 3)) if ties else rng.normal(size=(count, 3))) + offset
    points = points.astype(np.float32)
    lengths = cdist(points, points) + np.diag(np.full(count, np.inf))
    k = 1 + seed % (count - 1)
    expected = np.argsort(lengths, axis=1, kind="stable")[:, :k]
    assert np.array_equal(nearest(torch.from_numpy(points), k), expected)


@pytest.mark.slow
def test_search_over_many_blocks_and_other_groups():
    points, groups = torch.randn(5000, 6), torch.arange(5000) % 3
    lengths = cdist(points, points)
    lengths[(groups[:, None] == groups).numpy()] = np.inf
    assert np.array_equal(nearest(points, 4, groups), np.argsort(lengths, axis=1)[:, :4])


@given(st.integers(0, 999))
def test_rotating_scaling_or_moving_the_observer_changes_nothing(seed):
    torch.manual_seed(seed)
    observer, reference = torch.randn(2, 30, 4, dtype=torch.float64)
    turned = 3 * observer @ torch.linalg.qr(torch.randn(4, 4, dtype=torch.float64)).Q + 5
    assert 0 <= bss(observer, reference) <= 1
    assert bss(turned, reference) == pytest.approx(float(bss(observer, reference)))
    assert bss(reference, reference) == pytest.approx(1)


def test_noise_lowers_the_score_steadily_to_chance():
    reference, noise = torch.randn(2, 400, 8)
    scores = [
        float(bss(reference + level * noise, reference)) for level in (0, 0.2, 0.5, 1, 3, 1e3)
    ]
    assert all(a > b for a, b in itertools.pairwise(scores))
    assert scores[-1] < 0.03


@pytest.mark.parametrize(
    ("observer", "k", "cause"),
    [(torch.eye(9), 2, "9"), (torch.eye(8) / 0, 2, "finite"), (torch.eye(8), 0, "k")],
)
def test_bad_input_is_named(observer, k, cause):
    with pytest.raises(InputError, match=cause):
        bss(observer, torch.eye(8), k)


def test_too_few_patients_give_nan_and_a_reason():
    with pytest.warns(HyperSurvWarning, match="at least 9 patients"):
        assert bss(torch.eye(8), torch.eye(8), 8).isnan()


def test_the_smooth_loss_tends_to_the_score():
    reference, noise = torch.randn(2, 40, 5, dtype=torch.float64)
    observer = reference + 0.5 * noise
    exact = 1 - float(bss(observer, reference, 4))
    gaps = [
        abs(float(smooth_bss_loss(observer, reference, 4, t)) - exact) for t in (0.3, 0.03, 1e-5)
    ]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 1e-3


def test_the_smooth_loss_across_groups_tends_to_the_score_across_them():
    reference, noise = torch.randn(2, 40, 5, dtype=torch.float64)
    observer, groups = reference + 0.5 * noise, torch.arange(40) % 3
    lists = nearest(observer, 4, groups), nearest(reference, 4, groups), reference, [4]
    found = smooth_bss_loss(observer, reference, 4, 1e-5, groups)
    assert float(found) == pytest.approx(1 - float(query_scores(*lists).mean()), abs=1e-3)
    assert smooth_bss_loss(observer, reference, 4, groups=["one"] * 40) == 0
    observer.requires_grad_()
    smooth_bss_loss(observer, reference, 4, groups=["large"] * 38 + ["a", "b"]).backward()
    assert observer.grad.isfinite().all()
    assert observer.grad.any()


def test_the_smooth_loss_raises_the_score_of_unseen_rows():
    reference = torch.randn(300, 3)
    features = torch.cat([reference, 2 * torch.randn(300, 6)], dim=1)
    layer = torch.nn.Linear(9, 3)
    before = bss(layer(features[200:]), reference[200:])
    optimiser = torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(80):
        rows = torch.randperm(200)[:48]
        optimiser.zero_grad()
        smooth_bss_loss(layer(features[rows]), reference[rows]).backward()
        optimiser.step()
    assert bss(layer(features[200:]), reference[200:]) > before + 0.3


@pytest.mark.skipif(torch.__version__ < "2.9", reason="the settings came with PyTorch 2.9")
@pytest.mark.parametrize(
    ("backend", "precision"), [("cuda", "tf32"), ("mkldnn", "tf32"), ("mkldnn", "bf16")]
)
def test_rough_matrix_products_change_nothing(backend, precision):
    observer, reference = torch.randn(2, 300, 64) + 30 * (torch.arange(300) % 2)[:, None]
    expected = bss(observer, reference, reduction="none")
    matmul = getattr(torch.backends, backend).matmul
    before, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        assert torch.equal(bss(observer, reference, reduction="none"), expected)
    finally:
        matmul.fp32_precision = before


def test_a_table_may_have_text_identifiers_as_its_index_but_not_as_a_column():
    observer, reference = torch.randn(2, 20, 3, dtype=torch.float64)
    table = pd.DataFrame(observer.numpy(), [f"TCGA-{row}" for row in range(20)])
    assert bss(table, reference) == bss(observer, reference)
    for given_as in table.reset_index(), table.reset_index().to_numpy():
        with pytest.raises(InputError, match="observer must hold only numbers.*identifiers"):
            bss(given_as, reference)


@pytest.mark.parametrize("grouped", [False, True])
def test_chance_is_the_mean_score_of_shuffled_rows(grouped):
    site = np.arange(60) % 3
    reference = torch.randn(60, 3) + 9 * torch.from_numpy(site)[:, None]
    rng, shuffled = np.random.default_rng(0), []
    for _ in range(100):
        order = rng.permuted(np.arange(60).reshape(-1, 3 if grouped else 1), axis=0).ravel()
        shuffled.append(float(bss(reference[order], reference)))
    level = bss_chance(reference, reference, groups=site if grouped else None, shuffles=100)
    assert float(level) == pytest.approx(np.mean(shuffled), abs=0.015)


def test_chance_at_one_neighbour_is_one_over_the_others():
    observer, reference = torch.randn(2, 21, 3)
    assert float(bss_chance(observer, reference, 1, shuffles=500)) == pytest.approx(0.05, abs=0.01)


def test_groups_may_be_text_and_the_random_state_is_left_alone():
    observer, reference = torch.randn(2, 30, 3)
    names, state = ["Leeds", "Bonn", "Oslo"] * 10, torch.get_rng_state()
    kinds = names, pd.Series(names, range(50, 80), "category"), torch.arange(30) % 3
    assert len({float(bss_chance(observer, reference, groups=kind)) for kind in kinds}) == 1
    assert torch.equal(torch.get_rng_state(), state)
    for wrong in names[1:], [None, *names[1:]], [np.nan, *names[1:]], "site":
        with pytest.raises(InputError, match="groups"):
            bss_chance(observer, reference, groups=wrong)
