"""Figures of discrimination and calibration, from a ``cv`` or ``evaluate`` folder."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hypersurv.report.canvas import (
    BLUE,
    GREY,
    RED,
    canvas,
    choose_cohort,
    load_json,
    load_table,
    plain,
)
from hypersurv.report.tables import ranked, time_label
from hypersurv.studies.survival.scores import kaplan_meier


def concordance(run: str | Path, cohort: str | None = None) -> Figure:
    """The model's C-index beside the baselines', with 95% intervals; over all cohorts or one."""
    metrics = load_json(run, "metrics.json")
    scores = metrics["cohorts"][choose_cohort(metrics["cohorts"], cohort)] if cohort else metrics
    rows = ranked(scores, metrics["baseline_covariates"])
    figure, (axes,) = canvas(height=1.0 + 0.3 * len(rows))
    for place, row in enumerate(rows.values()):
        colour = GREY if place else BLUE
        axes.plot(row["c_index_interval"], [place, place], color=colour)
        axes.plot(row["c_index"], place, "o", color=colour)
    axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
    axes.set_yticks(range(len(rows)), map(plain, rows))
    axes.set(xlabel="C-index, with its 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


def risk_groups(run: str | Path, cohort: str | None = None) -> Figure:
    """Kaplan-Meier curves by risk group, with bands, numbers at risk and the log-rank test."""
    metrics, table = load_json(run, "metrics.json"), load_table(run, "predictions.csv")
    cohort = choose_cohort(metrics["cohorts"], cohort)
    table = table[table["cohort"] == cohort]
    groups = dict(list(table.groupby(table.get("risk_group", np.full(len(table), "any")))))
    figure, (axes, below) = canvas(2, 4.2, sharex=True, height_ratios=[6, 1])
    last = max(table["time"].max(), 1e-9)
    ticks = [x for x in axes.xaxis.get_major_locator().tick_values(0, last) if 0 <= x <= last]
    for place, (name, own) in enumerate(groups.items()):
        curve, colour = kaplan_meier(own), RED if name == "high" else BLUE
        axes.step("time", "survival", data=curve, where="post", color=colour, label=f"{name} risk")
        band = curve["time"], curve["low"], curve["high"]
        axes.fill_between(*band, step="post", color=colour, alpha=0.15, linewidth=0)
        for tick in ticks:
            count = str((own["time"] >= tick).sum())
            below.text(tick, place, count, ha="center", va="center", color=colour, size=9)
    p = metrics["cohorts"][cohort]["log_rank_p"]
    axes.legend(title="no log-rank test" if np.isnan(p) else f"log-rank p = {p:.2g}", frameon=False)
    axes.set(ylim=(0, 1.02), xlim=(-0.04 * last, last), xticks=ticks, title=plain(cohort))
    axes.set(ylabel="Survival", xlabel=time_label(metrics["time_unit"]))
    axes.tick_params(labelbottom=True)
    below.set_title("Number at risk", loc="left", size=9)
    below.set_yticks(range(len(groups)), groups)
    below.set_ylim(len(groups) - 0.5, -0.5)
    below.tick_params(length=0, labelbottom=False)
    below.spines[:].set_visible(False)
    return figure


def calibration(run: str | Path, cohort: str | None = None) -> Figure:
    """Predicted against Kaplan-Meier survival at the horizon, by fifths of the prediction."""
    metrics = load_json(run, "metrics.json")
    cohort = choose_cohort(metrics["cohorts"], cohort)
    groups = pd.DataFrame(metrics["cohorts"][cohort]["calibration"]["groups"])
    figure, (axes,) = canvas(height=4.2)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.vlines(groups["predicted"], groups["low"], groups["high"], color=BLUE)
    axes.plot(groups["predicted"], groups["observed"], "o-", color=BLUE, clip_on=False)
    when = f"{metrics['horizon']:.3g} {metrics['time_unit']}".removesuffix(" unknown")
    axes.set(xlabel=f"Predicted survival at {when}", ylabel="Observed, with its 95% interval")
    axes.set(xlim=(0, 1), ylim=(0, 1), title=plain(cohort))
    return figure
