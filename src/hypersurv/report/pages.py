"""The reports of runs, comparisons and BSS studies. Each returns its files by name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from hypersurv.core.files import safe_name
from hypersurv.report import embeddings, outcomes, training
from hypersurv.report.canvas import load_json, load_table
from hypersurv.report.formats import latex_table, markdown_table
from hypersurv.report.gains import forest
from hypersurv.report.html import Page
from hypersurv.report.kaplan_meier import risk_groups
from hypersurv.report.methods import run_methods, study_methods
from hypersurv.report.ranking import ranking, verdicts
from hypersurv.report.tables import (
    modality_counts,
    network_share,
    other_scores,
    score_cells,
    verdict,
    with_interval,
)
from hypersurv.studies.bss.agreement import usual_k


def run_page(
    folder: Path, tables: Mapping[str, pd.DataFrame], record: Mapping[str, Any]
) -> dict[str, str | bytes]:
    """The report of a folder whose predictions and metrics are written."""
    page, metrics = Page(), load_json(folder, "metrics.json")
    covariates, cohorts = metrics["baseline_covariates"], metrics["cohorts"]
    figures = {"concordance": page.figure("concordance", outcomes.concordance(folder))}
    by_cohort = {
        draw.__name__: [
            page.figure(f"{draw.__name__}-{safe_name(name)}", draw(folder, name))
            for name in cohorts
        ]
        for draw in (risk_groups, outcomes.calibration)
    }
    for draw, wanted in (
        (training.learning_curves, "history.csv" in record["outputs"]),
        (training.expert_use, metrics.get("expert_shares")),
        (training.cones, metrics.get("median_half_aperture", 0) > 0),
    ):
        if wanted:
            figures[draw.__name__] = page.figure(draw.__name__, draw(folder))
    counts = [
        {"cohort": name, "patients": own["patients"], "events": own["events"]}
        | {f"without {kind}": str(own["patients"] - n) for kind, n in modality_counts(own).items()}
        for name, own in record["data"].items()
    ]
    settings = {key: x for key, x in record.items() if key not in ("data", "outputs", "finished")}
    methods = run_methods(record)
    html = page.render(
        "run.html",
        methods=methods,
        share=network_share(metrics),
        title=", ".join(cohorts),
        record=record,
        metrics=metrics,
        simulated=any(own["simulated"] for own in record["data"].values()),
        headline=with_interval(metrics["c_index"], metrics["c_index_interval"]),
        verdict=verdict(metrics),
        scores=score_cells(metrics, covariates),
        each={name: score_cells(own, covariates) for name, own in cohorts.items()},
        others=other_scores(metrics),
        counts=pd.DataFrame(counts).fillna("all"),
        tables=tables,
        figures=figures | by_cohort,
        settings=yaml.safe_dump(record["config"], sort_keys=False),
        recipe={key: x for key, x in settings.items() if key != "config"},
    )
    return page.files | {"report.html": html, "methods.txt": methods + "\n"}


def study_page(
    folder: Path,
    record: Mapping[str, Any],
    runs: Mapping[str, Sequence[Mapping[str, Any]]],
    curves: Sequence[tuple[str, pd.DataFrame]],
    failures: pd.DataFrame | None,
) -> dict[str, str | bytes | pd.DataFrame]:
    """The tables, figures and report of a comparison whose ``gains.csv`` is written.

    Args:
        folder: The study's folder.
        record: Its record.
        runs: The records of each method's runs, by label. Another tool's are empty.
        curves: A method's label and one cohort's predictions, for each Kaplan-Meier plot.
        failures: The jobs that failed, with their causes.
    """
    page, gains = Page(), load_table(folder, "gains.csv")
    table, methods = ranking(gains), study_methods(record, runs)
    drawn = []
    for label, predictions in curves:
        name = f"risk_groups-{label}-{predictions['cohort'].iloc[0]}".replace(" ", "-")
        drawn.append((label, page.figure(safe_name(name), risk_groups(predictions), True)))
    data = [own for records in runs.values() for x in records for own in x.get("data", {}).values()]
    html = page.render(
        "study.html",
        title=f"{record['command'].capitalize()}: {', '.join(table.cohorts)}",
        simulated=any(own["simulated"] for own in data),
        verdicts=verdicts(gains) if gains["scope"].nunique() > 1 else [],
        ranking=table,
        forest=page.figure("forest", forest(folder), True) if gains["gain"].notna().any() else None,
        curves=drawn,
        failures=failures,
        methods=methods,
    )
    return page.files | {
        "table.csv": table.numbers,
        "table.tex": latex_table(table),
        "table.md": markdown_table(table),
        "methods.txt": methods + "\n",
        "report.html": html,
    }


def bss_page(
    folder: Path, tables: Mapping[str, pd.DataFrame], simulated: bool
) -> dict[str, str | bytes]:
    """The report of a BSS study whose tables are written."""
    page, scores = Page(), tables["scores"]
    drawn = [embeddings.bss_by_k]
    drawn += [embeddings.bss_hospitals] if "chance_within_hospital" in scores else []
    drawn += [embeddings.bss_by_patches] if "patches" in tables else []
    figures = {
        draw.__name__: [
            page.figure(f"{draw.__name__}-{safe_name(name)}", draw(folder, name))
            for name in scores["reference"].unique()
        ]
        for draw in drawn
    }
    k = usual_k(scores["k"])
    shown = {
        name: table[table["k"] == k].drop(columns="k") if "k" in table else table
        for name, table in tables.items()
    }
    values = {"tables": shown, "figures": figures, "k": k, "simulated": simulated}
    html = page.render("bss.html", title="Boltzmann Semantic Score", **values)
    return page.files | {"report.html": html}
