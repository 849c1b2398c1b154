import itertools

import numpy as np
import pytest
import torch
from helpers import doubles, vectors
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from hypersurv import HyperSurvWarning, InputError
from hypersurv.functional import boltzmann_semantic_score as bss
from hypersurv.functional import smooth_bss_loss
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
