"""One function for each command. Their keyword arguments are the commands' flags."""

from hypersurv.studies.hardware import Hardware
from hypersurv.workflows.applying import evaluate, predict
from hypersurv.workflows.building import build, inspect
from hypersurv.workflows.comparing import compare
from hypersurv.workflows.explaining import explain
from hypersurv.workflows.preparing import extract, refine
from hypersurv.workflows.semantics import bss
from hypersurv.workflows.training import cv, demo, train
from hypersurv.workflows.variants import ablate, sweep

__all__ = [
    "Hardware",
    "ablate",
    "bss",
    "build",
    "compare",
    "cv",
    "demo",
    "evaluate",
    "explain",
    "extract",
    "inspect",
    "predict",
    "refine",
    "sweep",
    "train",
]
