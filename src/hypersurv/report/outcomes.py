"""Figures of discrimination and calibration, from a ``cv`` or ``evaluate`` folder."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hypersurv.report.canvas import BLUE, GREY, canvas, choose_cohort, load_json, plain
from hypersurv.report.tables import ranked


def concordance(run: str | Path, cohort: str | None = None, ax: Axes | None = None) -> Figure:
    """The model's C-index beside the baselines', with 95% intervals.

    Args:
        run: A ``cv`` or ``evaluate`` folder.
        cohort: One of its cohorts, in place of their mean.
        ax: Axes to draw in, in place of a new figure.
    """
    metrics = load_json(run, "metrics.json")
    scores = metrics["cohorts"][choose_cohort(metrics["cohorts"], cohort)] if cohort else metrics
    rows = ranked(scores, metrics["baseline_covariates"])
    figure, (axes,) = canvas(height=1.0 + 0.3 * len(rows), ax=ax)
    for place, row in enumerate(rows.values()):
        colour = GREY if place else BLUE
        axes.plot(row["c_index_interval"], [place, place], color=colour)
        axes.plot(row["c_index"], place, "o", color=colour)
    axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
    axes.set_yticks(range(len(rows)), map(plain, rows))
    axes.set(xlabel="C-index, with its 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


def calibration(run: str | Path, cohort: str | None = None, ax: Axes | None = None) -> Figure:
    """Predicted against Kaplan-Meier survival at the horizon, by fifths of the prediction.

    Args:
        run: A ``cv`` or ``evaluate`` folder.
        cohort: One of its cohorts. The default is the first.
        ax: Axes to draw in, in place of a new figure.
    """
    metrics = load_json(run, "metrics.json")
    cohort = choose_cohort(metrics["cohorts"], cohort)
    groups = pd.DataFrame(metrics["cohorts"][cohort]["calibration"]["groups"])
    figure, (axes,) = canvas(height=4.2, ax=ax)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.vlines(groups["predicted"], groups["low"], groups["high"], color=BLUE)
    axes.plot(groups["predicted"], groups["observed"], "o-", color=BLUE, clip_on=False)
    when = f"{metrics['horizon']:.3g} {metrics['time_unit']}".removesuffix(" unknown")
    axes.set(xlabel=f"Predicted survival at {when}", ylabel="Observed, with its 95% interval")
    axes.set(xlim=(0, 1), ylim=(0, 1), title=plain(cohort))
    return figure
