"""Checking and describing a store."""

from hypersurv.workflows.build import inspect

__all__ = ["inspect"]
