import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sksurv.metrics import concordance_index_censored

from hypersurv import InputError
from hypersurv.functional import concordance_index


@given(st.integers(0, 999), st.integers(3, 200))
def test_equals_scikit_survival_with_tied_times_and_risks(seed, count):
    rng = np.random.default_rng(seed)
    risk, time = rng.integers(0, 5, (2, count)).astype(float)
    event = rng.random(count) < 0.6
    event[0], time[0], time[1] = True, 0, 4
    found = concordance_index(*map(torch.from_numpy, (risk, time, event)))
    assert float(found) == pytest.approx(concordance_index_censored(event, time, risk)[0])


@pytest.mark.filterwarnings("ignore::hypersurv.HyperSurvWarning")
def test_no_comparable_pair_is_nan():
    assert concordance_index(torch.rand(4), torch.rand(4), torch.zeros(4, dtype=torch.bool)).isnan()


def test_an_event_that_is_not_a_flag_is_refused():
    with pytest.raises(InputError, match="event"):
        concordance_index(torch.rand(3), torch.rand(3), torch.tensor([1, 2, 1]))
