from dataclasses import replace

import pytest
from helpers import make_patients, small

from hypersurv import (
    CohortDataModule,
    HyperSurvModule,
    HyperSurvNetwork,
    HyperSurvWarning,
    InputError,
    Patient,
)

STAGES = ["I", "Stage IIB", "stage iii", "IVA"]


def staged():
    return [
        replace(p, time=p.time / 4 ** (i % 4), covariates={"stage": STAGES[i % 4], "unit": "a"})
        for i, p in enumerate(make_patients(80))
    ]


def test_stages_are_ordered_and_may_be_missing():
    HyperSurvNetwork.from_patients(staged(), small(covariates=["stage"])).save("m.ckpt")
    cells = ["Stage I", "II", "", "IIIA", "4"]
    new = [Patient(str(i), covariates={"stage": cell}) for i, cell in enumerate(cells)]
    one, two, unknown, three, four = HyperSurvNetwork.load("m.ckpt")(new).risk
    assert one < two < three < four
    assert one < unknown < four


def test_a_constant_covariate_is_dropped_with_a_warning():
    with pytest.warns(HyperSurvWarning, match="unit"):
        HyperSurvNetwork.from_patients(staged(), small(covariates=["stage", "unit"]))


def test_auxiliary_labels_are_not_read_in_prediction():
    network = HyperSurvNetwork.from_patients(patients := staged(), small()).eval()
    bare = [replace(patient, covariates={}) for patient in patients]
    assert network(patients).risk.tolist() == network(bare).risk.tolist()


@pytest.mark.parametrize("column", ["time", "event"])
def test_an_outcome_is_refused_as_a_covariate(store, column):
    with pytest.raises(InputError, match="outcome"):
        HyperSurvModule.from_datamodule(CohortDataModule(store), small(covariates=[column]))
