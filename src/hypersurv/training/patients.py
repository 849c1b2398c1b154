"""Finding the patients that a Trainer trains on, and keeping them out of what it tests."""

from collections.abc import Sequence
from typing import Any

import lightning as L

from hypersurv.core.errors import InputError, listing, warn
from hypersurv.core.patient import Patient, listed
from hypersurv.network.network import HyperSurvNetwork
from hypersurv.preprocessing.roster import Fingerprint, Roster

NO_PATIENTS = (
    "There are no training patients with outcomes. Give a CohortDataModule that has some, or make "
    "the module with HyperSurvModule.from_patients."
)


def offered_patients(trainer: L.Trainer) -> Any:
    """The data module's training patients, or the training loader's dataset, or ``None``."""
    patients = getattr(getattr(trainer, "datamodule", None), "train_patients", None)
    if patients:
        return patients
    if trainer.state.fn != "fit":
        return None
    if trainer.train_dataloader is None:
        trainer.fit_loop.setup_data()
    return getattr(trainer.train_dataloader, "dataset", None)


def training_patients(trainer: L.Trainer) -> list[Patient]:
    """The same as a list, where there must be some."""
    patients = listed(offered_patients(trainer) or ())
    if not patients or not isinstance(patients[0], Patient):
        raise InputError(NO_PATIENTS)
    return patients


def are_strangers(network: HyperSurvNetwork, patients: Sequence[Patient]) -> bool:
    """Whether these are mostly other patients than the network's bins and scalers were fitted on.

    More patients from the same source are not: most of those that it knows are then among them.
    """
    known = sum(network.seen(patients, trained_only=True))
    renamed = {patient.cohort for patient in patients}.isdisjoint(network.inputs.cohorts)
    return known < min(len(patients), len(network.roster)) / 2 or (renamed and not known)


def unseen(roster: Roster, fingerprints: Sequence[Fingerprint], names: Sequence[Any]) -> list[bool]:
    """Which patients may be tested on. The others are named, and some must be left."""
    known = roster.knows(fingerprints)
    seen = dict.fromkeys(name for name, flag in zip(names, known, strict=True) if flag)
    if all(known):
        raise InputError(
            f"Every test patient was seen in training or validation ({listing(seen, 4)}), so none "
            "can be scored. Test on the fold that this model held out."
        )
    if seen:
        warn(f"Left out {len(seen)} test patients who were seen in training: {listing(seen)}.")
    return [not flag for flag in known]
