"""Writing one patient's page."""

import json
from pathlib import Path

from hypersurv.core.errors import InputError
from hypersurv.core.files import refuse_existing, safe_name, write_content, write_text
from hypersurv.core.patient import Patient
from hypersurv.data.cohort import Cohort
from hypersurv.report import tiles
from hypersurv.report.explanation import patient_page
from hypersurv.studies.explain.explanation import explain_patient
from hypersurv.studies.survival.ensemble import Ensemble, find_checkpoints
from hypersurv.workflows.predict import prepare


def explain(
    model: str | Path,
    cohort: str | Path,
    patient: str,
    out: str | Path = "explanations",
    *,
    geojson: bool = False,
    mpp: float | None = None,
    as_cohort: str | None = None,
    gene_map: str | Path | None = None,
    rescale_genes: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a patient's page into the folder ``out``, and return its path.

    With a ``cv`` folder, the model is that of the fold which held the patient out. Figures, and
    with ``geojson`` each slide's heatmap, go into a folder beside the page.

    Args:
        model: A checkpoint, or a ``train`` or ``cv`` folder.
        cohort: The store that holds the patient.
        patient: Their identifier.
        out: The folder to write.
        geojson: Whether to also write each heatmap for QuPath.
        mpp: Microns a pixel, where the feature file lacks it.
        as_cohort: The training cohort that this patient is like.
        gene_map: A table from this cohort's gene names to the model's.
        rescale_genes: Whether to standardise the genes on this cohort itself.
        overwrite: Whether to replace an earlier page.
    """
    if mpp is not None and not mpp > 0:
        raise InputError(f"--mpp must be positive, not {mpp}.")
    stored = Cohort(cohort)
    row = stored.row_of(patient)
    name = stored.ids[row]
    page, folder = Path(out) / f"{safe_name(name)}.html", Path(out) / f"{safe_name(name)}-files"
    refuse_existing(page, overwrite)
    ensemble, provenance = _model_for(Ensemble(find_checkpoints(model)), stored.patients[row])
    patients, _ = prepare(stored, ensemble, as_cohort, gene_map, rescale_genes)
    explanation = explain_patient(ensemble, stored, patients, row)
    html, figures = patient_page(explanation, provenance, stored.simulated, mpp)
    files = {Path(key).name: text for key, text in figures.items()}
    if geojson and not any(slide.geometry for slide in explanation.slides):
        raise InputError(f"No slide of {name} has coordinates, so there is no heatmap to export.")
    for slide in explanation.slides if geojson else ():
        if slide.geometry:
            shapes = tiles.geojson(slide.attention, slide.coords, slide.geometry, mpp)
            files[f"{safe_name(slide.name)}.geojson"] = json.dumps(shapes)
    for file, text in files.items():
        write_content(folder / file, text)
    write_text(page, html)
    return page


def _model_for(ensemble: Ensemble, patient: Patient) -> tuple[Ensemble, str]:
    seen = ensemble.seen([patient])[0]
    for path, frozen in zip(ensemble.paths, ensemble.frozen, strict=False):
        if patient.id in frozen.held_out and (seen or len(ensemble.paths) == 1):
            return Ensemble(
                [path]
            ), f"The model is {path.parent.name}, which held this patient out."
    words = "The model was not trained on this patient."
    if seen:
        words = "The model was trained on this patient, so it knows their outcome."
    if len(ensemble.paths) > 1:
        words += " Curves and attention are means over the folds; the cones are the first fold's."
    return ensemble, words
