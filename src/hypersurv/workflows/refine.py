"""Refining reports with a language model."""

from hypersurv.workflows.extract import refine

__all__ = ["refine"]
