import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, cli

from hypersurv import workflows
from hypersurv.data.cohort import Cohort

pytestmark = pytest.mark.filterwarnings("ignore::hypersurv.HyperSurvWarning")


def genes_only(source, change=lambda genes: genes, factor=1, **options):
    """A store of the same patients, built from tables of their genes and outcomes."""
    cohort = Cohort(source)
    genes = pd.DataFrame(cohort.genes, cohort.ids, cohort.panel.names).dropna()
    change(genes).to_csv("genes.csv", index_label="patient_id")
    table = cohort.table[["age", "stage"]].assign(t=cohort.time * factor, e=cohort.event)
    table.loc[genes.index].to_csv("c.csv", index_label="patient_id")
    outcome = {"time": "t", "event": "e", "time_unit": cohort.time_unit} if factor else {}
    workflows.build(
        "new.zarr", clinical="c.csv", genes="genes.csv", overwrite=True, **outcome | options
    )
    return "new.zarr"


def risks(table, column="risk"):
    return table.set_index("patient_id")[column]


def test_a_masked_modality_equals_a_store_without_it(run, other_store):
    workflows.evaluate(run, other_store, "masked", masking=True)
    table = pd.read_csv("masked/predictions.csv")
    alone = risks(workflows.predict(run, genes_only(other_store, factor=0, outcomes=False)))
    np.testing.assert_allclose(risks(table, "using_genes")[alone.index], alone, rtol=1e-4)


def test_genes_are_aligned_by_name(run, other_store):
    plain = risks(workflows.predict(run, genes_only(other_store)))
    turned = genes_only(other_store, lambda genes: genes.iloc[:, ::-1].add_suffix("_rnaseq"))
    np.testing.assert_allclose(risks(workflows.predict(run, turned)), plain, rtol=1e-5)
    coded = genes_only(other_store, lambda genes: genes.add_prefix("probe."))
    assert "--gene-map" in cli("predict", run, coded, "--out", "p.csv", code=2)
    rows = [f"probe.{name},{name}" for name in Cohort(other_store).panel.names]
    Path("map.csv").write_text("\n".join(["probe,gene", *rows]))
    np.testing.assert_allclose(
        risks(workflows.predict(run, coded, gene_map="map.csv")), plain, rtol=1e-5
    )


def test_another_scale_needs_rescaling_and_enough_patients(run, other_store):
    new = genes_only(other_store, lambda genes: 100 + 30 * genes)
    assert "--rescale-genes" in cli("evaluate", run, new, "--out", "scores", code=2)
    flags = "--out", "scores", "--rescale-genes"
    assert "too small" in cli("evaluate", run, new, *flags, "--where", "age<55", code=2)
    cli("evaluate", run, new, *flags)
    assert json.loads(Path("scores/metrics.json").read_text())["genes"]["rescaled"]


def test_times_are_converted_to_the_models_unit(run, other_store):
    assert Cohort(other_store).time_unit == "months"
    same = risks(workflows.predict(run, genes_only(other_store)), "time")
    in_years = genes_only(other_store, factor=1 / 12, time_unit="years")
    np.testing.assert_allclose(risks(workflows.predict(run, in_years), "time"), same)


def test_another_encoders_features_are_refused(run):
    Path("c.csv").write_text("patient_id\nA\n")
    Path("slides").mkdir()
    torch.save(torch.randn(5, 16), "slides/A.pt")
    workflows.build(
        "new.zarr", clinical="c.csv", slides="slides", slide_encoder="other", outcomes=False
    )
    assert "'other'" in cli("predict", run, "new.zarr", "--out", "p.csv", code=2)


def test_training_patients_are_left_out_of_an_evaluation(run, store):
    metrics = workflows.evaluate(run / "fold_0" / "model.ckpt", store, "scores")
    own = pd.read_csv(run / "predictions.csv").query("fold == 0")
    assert len(metrics["seen_in_training"]) == 120 - len(own)
    found = risks(pd.read_csv("scores/predictions.csv"))
    np.testing.assert_allclose(found, risks(own)[found.index], rtol=1e-4)
    assert "seen in training" in cli("evaluate", run, store, "--out", "all", code=2)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A model of 30 genes, with an age in days and a size in millimetres, and its tables."""
    folder, random = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0)
    ids = pd.Index([f"P{number}" for number in range(120)], name="patient_id")
    genes = pd.DataFrame(random.normal(size=(120, 30)).round(4), ids).add_prefix("G")
    columns = {"os_months": random.integers(1, 90, 120), "os_event": random.integers(0, 2, 120)}
    columns |= {"age": 365 * random.integers(20, 90, 120), "size": random.integers(5, 60, 120)}
    table = pd.DataFrame(columns, ids)
    store = stored(folder, table[:80], genes[:80])
    model = workflows.train(store, folder / "model", settings=QUICK, covariates=["age", "size"])
    return model, table[80:], genes[80:]


def stored(folder, table, genes):
    table.to_csv(folder / "c.csv")
    genes.to_csv(folder / "g.csv")
    workflows.build(folder / "s.zarr", clinical=folder / "c.csv", genes=folder / "g.csv")
    return folder / "s.zarr"


@pytest.mark.parametrize(
    ("column", "factor", "patients"),
    [
        *(("age", factor, patients) for factor in (24, 1 / 365) for patients in (1, 3, 40)),
        ("size", 1 / 10, 40),
    ],
)
def test_a_covariate_in_another_unit_is_refused_at_any_size(clinic, column, factor, patients):
    model, table, genes = clinic
    table = table.assign(**{column: (table[column] * factor).round(2)})
    new = stored(Path(), table[:patients], genes[:patients])
    shown = cli("predict", model, new, "--out", "p.csv", code=2)
    assert f"'{column}' is about" in shown
    assert "training patients' unit" in shown


@pytest.mark.parametrize("patients", [1, 3, 40])
def test_one_gene_of_thirty_is_refused_at_any_size(clinic, patients):
    model, table, genes = clinic
    genes = genes.add_prefix("OTHER").rename(columns={"OTHERG7": "G7"})
    new = stored(Path(), table[:patients], genes[:patients])
    assert "Only 1 of the model's 30 genes" in cli("predict", model, new, "--out", "p.csv", code=2)


@pytest.mark.parametrize("patients", [1, 3, 40])
def test_genes_on_another_scale_are_refused_at_any_size(clinic, patients):
    model, table, genes = clinic
    new = stored(Path(), table[:patients], 100 + genes[:patients])
    assert "on another scale" in cli("predict", model, new, "--out", "p.csv", code=2)


@pytest.mark.parametrize("patients", [1, 3, 40])
def test_patients_like_those_of_training_draw_no_warning(clinic, patients):
    model, table, genes = clinic
    table = table.sort_values("size")[:patients]
    new = stored(Path(), table, genes.loc[table.index])
    assert "Warning" not in cli("predict", model, new, "--out", "p.csv")


def test_a_checkpoint_with_a_zeroed_block_predicts_nothing(run, other_store):
    content = bytearray((run / "fold_0" / "model.ckpt").read_bytes())
    middle = len(content) // 2
    content[middle : middle + 4096] = bytes(4096)
    Path("m.ckpt").write_bytes(content)
    assert "m.ckpt is damaged" in cli("predict", "m.ckpt", other_store, "--out", "p.csv", code=2)
    assert not Path("p.csv").exists()
