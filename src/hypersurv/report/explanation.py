"""The page of one patient."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from hypersurv.core.errors import listing
from hypersurv.core.files import safe_name
from hypersurv.report import patient as draw
from hypersurv.report.html import Page
from hypersurv.studies.explain.explanation import Explanation, SlideView

_TOP_PATCHES = 10
_PHRASE = 160


def patient_page(
    explanation: Explanation, provenance: str, simulated: bool, mpp: float | None
) -> tuple[str, dict[str, str | bytes]]:
    """The page, and its figures' files by name."""
    page, found, slides = Page(), explanation.attention, explanation.slides
    curve = draw.survival(
        explanation.edges, explanation.curve, explanation.cohort, explanation.unit
    )
    patches = pd.DataFrame(
        [(s.name, row, float(x)) for s in slides for row, x in enumerate(s.attention)],
        columns=["slide", "patch", "attention"],
    )
    values: dict[str, Any] = {
        "curve": page.figure("survival", curve),
        "clauses": list(_shaded(explanation)),
        "top_patches": patches.nlargest(_TOP_PATCHES, "attention") if slides else None,
        "maps": {
            slide.name: page.figure(f"heatmap-{safe_name(slide.name)}", _heatmap(slide, mpp))
            for slide in slides
            if slide.geometry
        },
    }
    if len(explanation.contributions):
        values["bars"] = page.figure("contributions", draw.contributions(explanation.contributions))
    if found.disc is not None:
        values["disc"] = page.figure("poincare_disc", draw.poincare_disc(found.disc))
        values["cones"] = _cones(explanation, patches)
    html = page.render(
        "patient.html",
        title=f"Patient {explanation.patient.id}",
        explanation=explanation,
        provenance=provenance,
        simulated=simulated,
        **values,
    )
    return html, page.files


def _heatmap(slide: SlideView, mpp: float | None) -> Any:
    geometry = slide.geometry
    assert geometry is not None
    return draw.heatmap(
        slide.attention,
        slide.coords,
        tile=geometry.tile,
        microns=1.0 if geometry.unit == "um" else mpp or geometry.mpp,
        thumbnail=slide.thumbnail,
        size=(geometry.width, geometry.height) if geometry.width and geometry.height else None,
        label="Attention",
    )


def _shaded(explanation: Explanation) -> Iterator[tuple[str, float | None, bool]]:
    """The whole report in pieces: clauses with their shade, and the text between them."""
    patient, weights = explanation.patient, explanation.attention.clauses
    if not (patient.text and patient.spans and weights.any()):
        return
    done, top = 0, weights.max() or 1
    for (start, end), weight, denied in zip(
        patient.spans, weights, explanation.negated, strict=True
    ):
        yield patient.text[done:start], None, False
        yield patient.text[start:end], 0.75 * weight / top, denied
        done = end
    yield patient.text[done:], None, False


def _cones(explanation: Explanation, patches: pd.DataFrame) -> pd.DataFrame:
    text, spans = explanation.patient.text or "", explanation.patient.spans or ()
    numbers = {slide.name: number for number, slide in enumerate(explanation.slides, 1)}
    names = patches["patch"].astype(str)
    if len(numbers) > 1:
        names = names + patches["slide"].map(lambda name: f" of slide {numbers[name]}")
    rows = []
    for number, cone in enumerate(explanation.attention.cones, 1):
        phrase = " … ".join(" ".join(text[slice(*spans[c])].split()) for c in cone.clauses)
        phrase = phrase if len(phrase) <= _PHRASE else phrase[:_PHRASE] + "…"
        inside = listing(names.iloc[cone.inside]) or "none"
        rows.append((number, phrase, f"{cone.half_aperture:.0f}°", inside))
    return pd.DataFrame(rows, columns=["", "phrase", "half-aperture", "patches inside"])
