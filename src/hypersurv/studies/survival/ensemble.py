"""Trained models with what was frozen beside them, and ensembles of those."""

import contextlib
import json
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypersurv.core.errors import InputError
from hypersurv.core.patient import Patient
from hypersurv.functional.curves import curve_at, curve_risk
from hypersurv.inputs.base import Fitted
from hypersurv.nn import checkpoint
from hypersurv.nn.network import HyperSurvNetwork
from hypersurv.studies.survival.baselines import Baselines
from hypersurv.training.hardware import Hardware

MODEL_FILE = "model.ckpt"
_PATIENTS_AT_ONCE = 64


class Frozen(Fitted):
    """What ``cv`` and ``train`` keep in a checkpoint, beside the network.

    Attributes:
        typical: ``(cohorts, bins)`` the training patients' median curve, which splits risk groups.
        history: Each epoch's logged values.
        held_out: The identifiers of the patients whom this model was tested on.
    """

    baselines: Baselines | None
    typical: Tensor
    history: list[dict[str, float]]
    held_out: list[str]
    seconds: float


def predict_curves(network: HyperSurvNetwork, patients: Sequence[Patient]) -> Tensor:
    """``(n, bins)`` survival curves on the CPU. The network is not shown any outcome."""
    blind = [replace(patient, time=None, event=None) for patient in patients]
    curves, training = [torch.zeros(0, len(network.inputs.edges)).double()], network.training
    with torch.no_grad():
        network.eval()
        for start in range(0, len(blind), _PATIENTS_AT_ONCE):
            curves.append(network(blind[start : start + _PATIENTS_AT_ONCE]).survival.cpu())
    network.train(training)
    return torch.cat(curves)


class Ensemble:
    """One checkpoint or several, whose curves are averaged on one time grid."""

    def __init__(self, paths: Sequence[Path], hardware: Hardware | None = None) -> None:
        self.paths, self.hardware = list(paths), hardware or Hardware("cpu")
        saved = [checkpoint.read_checkpoint(path) for path in paths]
        self.networks = [HyperSurvNetwork.load(one) for one in saved]
        records = (one[checkpoint.KEY].get("study") for one in saved)
        self.frozen = [Frozen.model_validate(record) for record in records if record]
        self.inputs, self.config = self.networks[0].inputs, self.networks[0].config
        edges = [network.inputs.edges for network in self.networks]
        self.edges = edges[0]
        if len(edges) > 1:
            shares = torch.linspace(0, 1, len(edges[0]) + 1, dtype=torch.float64)[1:]
            shortest = min(float(own[-1]) for own in edges)
            self.edges = torch.cat(edges).quantile(shares).clamp(max=shortest).unique()

    @property
    def baselines(self) -> list[Baselines]:
        """Each member's baselines. A checkpoint from a user's own Trainer has none."""
        return [frozen.baselines for frozen in self.frozen if frozen.baselines]

    @property
    def horizon(self) -> float:
        """The time for calibration and Uno's C: three in four training events came before it."""
        ends = [network.inputs.edges for network in self.networks]
        return float(np.median([own[max(len(own) * 3 // 4 - 1, 0)] for own in ends]))

    @property
    def seen(self) -> set[int]:
        """The numbers of the patients on whom any member was fitted."""
        return {number for network in self.networks for number in network.inputs.seen.tolist()}

    def curves(self, patients: Sequence[Patient], spread: bool = False) -> Tensor:
        """The members' mean curves at ``edges``. ``spread`` shares the work among the devices."""
        count = self.hardware.devices
        if not spread or count == 1:
            return self._curves(patients, 0)
        with ProcessPoolExecutor(count, get_context("spawn")) as pool:
            jobs = [pickle.dumps((self, patients[rank::count], rank)) for rank in range(count)]
            shards = list(pool.map(_run_shard, jobs))
        order = torch.cat([torch.arange(len(patients))[rank::count] for rank in range(count)])
        return torch.from_numpy(np.concatenate(shards))[order.argsort()]

    def _curves(self, patients: Sequence[Patient], rank: int) -> Tensor:
        with self.hardware.autocast():
            device = self.hardware.device(rank)
            return self._mean([predict_curves(net.to(device), patients) for net in self.networks])

    def _mean(self, curves: Sequence[Tensor]) -> Tensor:
        pairs = zip(curves, self.networks, strict=True)
        return torch.stack([curve_at(x, net.inputs.edges, self.edges) for x, net in pairs]).mean(0)

    def risk(self, curves: Tensor) -> NDArray[np.float64]:
        """Minus the area under curves at ``edges``."""
        return curve_risk(curves, self.edges).numpy()

    def thresholds(self, patients: Sequence[Patient]) -> NDArray[np.float64] | None:
        """The training patients' median risk, in each patient's cohort."""
        if not self.frozen:
            return None
        risks = self.risk(self._mean([frozen.typical for frozen in self.frozen]))
        return risks[[self.inputs.cohort_of(patient) for patient in patients]]

    @contextlib.contextmanager
    def branch(self, linear_weight: float) -> Iterator[None]:
        """Predict with another share for the linear branch, for a while."""
        usual = self.config.linear_weight
        try:
            for network in self.networks:
                network.config.linear_weight = linear_weight
            yield
        finally:
            for network in self.networks:
                network.config.linear_weight = usual


def _run_shard(job: bytes) -> Any:
    ensemble, patients, rank = pickle.loads(job)
    torch.set_num_threads(max(torch.get_num_threads() // ensemble.hardware.devices, 1))
    return ensemble._curves(patients, rank).numpy()


def find_checkpoints(model: str | Path) -> list[Path]:
    """The checkpoints of a file, of a ``train`` folder, or of a finished ``cv`` folder."""
    path = Path(model)
    if not path.is_dir() or (path / MODEL_FILE).is_file():
        return [path / MODEL_FILE if path.is_dir() else path]
    try:
        folds = json.loads((path / "run.json").read_bytes())["folds"]
    except (OSError, ValueError, KeyError):
        raise InputError(f"{path} is not a folder that cv or train wrote.") from None
    paths = [path / f"fold_{fold}" / MODEL_FILE for fold in folds]
    if not paths or not all(own.is_file() for own in paths):
        raise InputError(f"The run in {path} is unfinished. Run its command again to resume it.")
    return paths
