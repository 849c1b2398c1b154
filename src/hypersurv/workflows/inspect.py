"""Checking and describing a store."""

from pathlib import Path
from typing import Any

from hypersurv.data.cohort import Cohort


def inspect(path: str | Path) -> dict[str, Any]:
    """Check a store for damage, and describe it.

    Args:
        path: The store.

    Returns:
        Counts of patients, events and each modality, and how the store was made.
    """
    cohort = Cohort(path)
    cohort.store.verify()
    return cohort.summary()
