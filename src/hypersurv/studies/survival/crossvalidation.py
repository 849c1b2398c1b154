"""What a cross-validation is made of, and what its training shows."""

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError, listing
from hypersurv.data.cohort import Cohort
from hypersurv.data.datamodule import CohortDataModule
from hypersurv.data.folds import NO_FOLD, assign_folds
from hypersurv.nn.network import HyperSurvNetwork
from hypersurv.studies.survival.ensemble import Frozen
from hypersurv.training.devices import seeded


@dataclass
class Plan:
    """Cohorts, a config and folds that are known to go together. Without ``folds`` all train."""

    cohorts: list[Cohort]
    config: HyperSurvConfig
    selection: dict[str, Any]
    folds: int | str | Path | None = None
    disjoint: str | None = None
    seed: int = 0
    val_fraction: float = 0.0

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError(f"The seed must not be negative, and is {self.seed}.")
        self.labels: list[int] = []
        digest = hashlib.sha256()
        for cohort in self.cohorts:
            if not cohort.has_outcomes or not cohort.event.any():
                raise InputError(f"{cohort.path} has no events to learn from. Check its outcomes.")
            digest.update(cohort.store.fingerprint())
            if self.folds is not None:
                assigned = assign_folds(cohort, self.folds, self.disjoint, self.seed)
                labels = sorted(set(assigned.tolist()) - {NO_FOLD})
                if self.labels and labels != self.labels:
                    raise InputError(
                        f"{cohort.name} has the folds {listing(labels)}, but the cohorts before "
                        f"it {listing(self.labels)}. Cohorts that train together need the same."
                    )
                self.labels = labels
                digest.update(assigned.tobytes())
        self.recipe = {
            "command": "cv" if self.labels else "train",
            "cohorts": [cohort.name for cohort in self.cohorts],
            "config": self.config.model_dump(mode="json"),
            "seed": self.seed,
            "folds": self.labels,
            "disjoint": self.disjoint,
            "val_fraction": self.val_fraction,
            **self.selection,
            "data_and_splits": digest.hexdigest()[:16],
        }
        # A mistake in the config must show before any earlier result is overwritten.
        with warnings.catch_warnings(), seeded(None, 0):
            warnings.simplefilter("ignore")
            quick = self.config.model_copy(update={"linear_weight": 0.0})
            HyperSurvNetwork.from_patients(self.data(None).train_patients, quick)

    def data(self, fold: int | None, workers: int = 0) -> CohortDataModule:
        """The patients of one fold's model."""
        cohorts: Any = self.cohorts
        return CohortDataModule(
            cohorts,
            fold,
            self.val_fraction,
            self.config.batch_size,
            folds=self.folds,
            disjoint=self.disjoint,
            seed=self.seed,
            num_workers=workers,
        )

    def splits(self, workers: int = 0) -> Iterator[tuple[int, CohortDataModule]]:
        """Each fold with its patients."""
        return ((fold, self.data(fold, workers)) for fold in self.labels)


def histories(folds: Mapping[int, Frozen]) -> pd.DataFrame:
    """A row for each fold and epoch."""
    rows = [
        {"fold": fold, "epoch": epoch, **row}
        for fold, frozen in folds.items()
        for epoch, row in enumerate(frozen.history, 1)
    ]
    return pd.DataFrame(rows)


def training_summary(history: pd.DataFrame) -> dict[str, Any]:
    """The last epoch's routing and cones, and the figure from each fold's best epoch."""
    name = "optimistic_best_epoch_c_index"
    best = history.filter(regex="^held_out/").groupby(history["fold"]).max().mean()
    last = history[history["epoch"] == history["epoch"].max()]
    shares = last.filter(regex="^train/share/").mean()
    return {
        name: float(best.mean()),
        "cohorts": {key.removeprefix("held_out/"): {name: value} for key, value in best.items()},
        "expert_shares": {key.removeprefix("train/share/"): x for key, x in shares.items()},
        "median_half_aperture": float(
            last.reindex(columns=["train/half_aperture"]).stack().median()
        ),
    }
