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
from hypersurv.preprocessing.covariates import as_number, cell_of
from hypersurv.studies.survival.baselines import Baselines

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


@pytest.mark.parametrize("cell", ["IIB", "Stage IIB.", "ⅡB", "ＩＩＢ", "2b"])
def test_a_stage_is_read_however_it_is_typed(cell):
    assert as_number(cell_of({"stage": cell}, "stage")) == 2.25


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


@pytest.mark.parametrize(
    "names",
    [
        ("age_at_diagnosis", "tumor_stage"),
        ("demographic.age_at_index", "diagnoses.ajcc_pathologic_stage"),
        ("AGE", "AJCC_PATHOLOGIC_TUMOR_STAGE"),
        ("Diagnosis Age", "Neoplasm Disease Stage American Joint Committee on Cancer Code"),
        ("age_at_initial_pathologic_diagnosis", "pathologic_stage"),
    ],
)
def test_age_and_stage_are_found_under_their_usual_names(names):
    def risks(age, stage):
        patients = [
            replace(p, covariates={age: 40 + 7 * i % 30, stage: p.covariates["stage"]})
            for i, p in enumerate(staged())
        ]
        baselines = Baselines.fit(patients, small())
        assert baselines.covariate_names == ["age", "stage"]
        return {name: own.tolist() for name, own in baselines.risks(patients).items()}

    assert risks(*names) == risks("age", "stage")


def test_auxiliary_labels_that_no_column_holds_are_named():
    with pytest.warns(HyperSurvWarning, match="without the auxiliary labels age"):
        HyperSurvNetwork.from_patients(staged(), small())


def test_none_is_a_level_of_a_category_and_missing_among_numbers():
    cells = [("none", "none"), ("chemo", 2), ("radio", 3), ("-", 5)]
    patients = [
        replace(p, covariates=dict(zip(("treatment", "size"), cells[i % 4], strict=True)))
        for i, p in enumerate(staged())
    ]
    network = HyperSurvNetwork.from_patients(patients, small(covariates=["treatment", "size"]))
    treatment, size = network.inputs.covariates
    assert treatment.levels == ["-", "chemo", "none", "radio"]
    assert treatment(patients[0], 0) is not None
    assert size.levels == []
    assert size(patients[0], 0) is None
