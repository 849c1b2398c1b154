"""Figures of the BSS study, from a ``bss`` folder."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hypersurv.core.errors import InputError, suggestion
from hypersurv.report.canvas import COLOURS, GREY, canvas, load_table, plain
from hypersurv.studies.bss.agreement import HOSPITAL_CODE, usual_k


def bss_by_k(study: str | Path, reference: str | None = None) -> Figure:
    """Each observer's BSS against k, with its interval and the chance level.

    Args:
        study: The folder that ``bss`` wrote.
        reference: The reference's name; by default the first.
    """
    return _lines(_rows(study, "scores", reference), "k", "Neighbours, k")


def bss_by_patches(study: str | Path, reference: str | None = None) -> Figure:
    """BSS of mean-pooled slides against the number of patches drawn from each.

    Args:
        study: The folder that ``bss`` wrote.
        reference: The reference's name; by default the first.
    """
    table = _rows(study, "patches", reference)
    return _lines(table[table["k"] == usual_k(table["k"])], "patches", "Patches per slide")


def bss_hospitals(study: str | Path, reference: str | None = None) -> Figure:
    """BSS beside what the hospital explains, and BSS among other hospitals' patients.

    Args:
        study: The folder that ``bss`` wrote.
        reference: The reference's name; by default the first.
    """
    table = _rows(study, "scores", reference)
    if "chance_within_hospital" not in table:
        raise InputError(f"The study in {study} was run without --hospital.")
    k = usual_k(table["k"])
    table = table[table["k"] == k]
    bars = {
        "bss": "BSS",
        "chance_within_hospital": "chance within hospitals",
        "other_hospitals": "BSS, other hospitals only",
        "chance": "chance",
    }
    figure, panels = _panels(table, 0.6 + 0.36 * table["observer"].nunique())
    for axes, rows in panels:
        places = np.arange(len(rows))
        for offset, (column, label) in enumerate(bars.items()):
            axes.barh(places + 0.2 * offset - 0.3, rows[column], 0.2, label=label)
        axes.set_yticks(places, map(plain, rows["observer"]), size=8)
        axes.invert_yaxis()
    return _finish(figure, f"BSS at k = {k}")


def _rows(study: str | Path, name: str, reference: str | None) -> pd.DataFrame:
    table = load_table(study, f"tables/{name}.csv")
    known = list(table["reference"].unique())
    if reference is not None and reference not in known:
        raise InputError(
            f"The study has no reference {reference!r}. {suggestion(reference, known)}"
        )
    return table[table["reference"] == (reference or known[0])]


def _panels(
    table: pd.DataFrame, height: float
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    cohorts = dict(list(table.groupby("cohort", sort=False)))
    figure, axes = canvas(len(cohorts), 1.2 + height * len(cohorts), sharex=True)
    for panel, name in zip(axes, cohorts, strict=True):
        panel.set_title(plain(f"{name}, against {table['reference'].iloc[0]}"), size=10)
    return figure, zip(axes, cohorts.values(), strict=True)


def _lines(table: pd.DataFrame, x: str, label: str) -> Figure:
    table = table[table["observer"] != HOSPITAL_CODE]
    figure, panels = _panels(table, 1.9)
    # The panels share a legend, and the pooled one lacks the genes.
    colours = dict(zip(table["observer"].unique(), itertools.cycle(COLOURS)))
    for axes, cohort in panels:
        for name, rows in cohort.groupby("observer", sort=False):
            axes.plot(rows[x], rows["bss"], ".-", color=colours[name], label=plain(name))
            axes.fill_between(rows[x], rows["low"], rows["high"], color=colours[name], alpha=0.15)
        axes.plot(cohort.groupby(x)["chance"].mean(), ":", color=GREY, label="chance")
        axes.set(xscale="log", ylabel="BSS", ylim=(0, None))
        ticks = cohort[x].unique()
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    return _finish(figure, label)


def _finish(figure: Figure, label: str) -> Figure:
    figure.axes[-1].set_xlabel(label)
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=2, frameon=False, fontsize=8)
    return figure
