"""Contract checks for the authors of plug-ins."""

from hypersurv.testing.experts import check_expert

__all__ = ["check_expert"]
