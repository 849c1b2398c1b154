"""Figures from finished results. Each function returns a matplotlib figure."""

from hypersurv.report.embeddings import bss_by_k, bss_by_patches, bss_hospitals
from hypersurv.report.outcomes import calibration, concordance, risk_groups
from hypersurv.report.patient import contributions, heatmap, poincare_disc, survival
from hypersurv.report.training import cones, expert_use, learning_curves

__all__ = [
    "bss_by_k",
    "bss_by_patches",
    "bss_hospitals",
    "calibration",
    "concordance",
    "cones",
    "contributions",
    "expert_use",
    "heatmap",
    "learning_curves",
    "poincare_disc",
    "risk_groups",
    "survival",
]
