"""Supervised pooling: AbMIL trained on a label, and scored on held-out patients alone."""

import itertools
from collections.abc import Sequence

import torch
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hypersurv.core.errors import InputError
from hypersurv.core.patient import Patient, sample_patches
from hypersurv.core.progress import track
from hypersurv.core.randomness import seeded
from hypersurv.pooling.gated import GatedPooling
from hypersurv.preprocessing.slides import bag_moments
from hypersurv.studies.bss.agreement import Rows, codes, score_draws
from hypersurv.studies.bss.spaces import Sample

FOLDS, EPOCHS, BATCH, PATCHES, WIDTH = 3, 25, 32, 1024, 128


class AttentionPooling(nn.Module):
    """Gated attention over standardised patches (Ilse et al., 2018), with a linear classifier.

    Args:
        means: ``(n, width)`` the training bags' means, which set the centre and the scale.
        classes: The number of labels.
    """

    def __init__(self, means: Tensor, classes: int) -> None:
        super().__init__()
        self.centre, self.scale = means.mean(dim=0), means.var(dim=0).mean().sqrt().clamp(min=1e-6)
        self.project = nn.Sequential(nn.Linear(means.shape[1], WIDTH), nn.ReLU())
        self.pooling = GatedPooling(WIDTH, 0.1)
        self.classify = nn.Linear(WIDTH, classes)

    def forward(self, bags: list[Tensor]) -> Tensor:
        """``(len(bags), WIDTH)`` vectors, from bags of ``(patches, width)``."""
        patches = self.project((torch.cat(bags).float() - self.centre) / self.scale)
        sizes = [len(bag) for bag in bags]
        scores = pad_sequence(self.pooling.scores(patches).split(sizes), True, -torch.inf)
        return (scores.softmax(dim=1) * pad_sequence(patches.split(sizes), True)).sum(dim=1)


def supervised(sample: Sample, column: str, ks: Sequence[int], seeds: int) -> Rows:
    """BSS of AbMIL's vectors and of the bags' means, for each seed and held-out fold.

    Args:
        sample: The patients. Those without slides or a label are left out.
        column: The clinical column to train on.
        ks: Numbers of neighbours. Those that a fold cannot fill are left out.
        seeds: The number of splits into folds.
    """
    labels = codes(sample, column)
    usable = torch.tensor([patient.slides is not None for patient in sample.patients])
    kept = (usable & (labels >= 0)).nonzero()[:, 0]
    ks = [k for k in ks if k < len(kept) // FOLDS]
    if not ks or (labels[kept].bincount() >= FOLDS).sum() < 2:
        raise InputError(
            f"Supervised pooling in {sample.name} needs two values of {column!r} with {FOLDS} "
            "patients with slides each, and held-out folds of more than k patients."
        )
    patients, labels = [sample.patients[row] for row in kept], labels[kept]
    means = torch.stack([bag_moments(patient)[0] for patient in patients]).float()
    rows: Rows = []
    for seed, fold in track(list(itertools.product(range(seeds), range(FOLDS))), "Training AbMIL"):
        splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
        train, test = list(splitter.split(means, labels))[fold]
        with seeded(None, seed, fold):
            model = AttentionPooling(means[train], int(labels.max()) + 1)
            _fit(model, [patients[row] for row in train], labels[train])
        with torch.no_grad():
            vectors = torch.cat([model([_bag(patients[row])]) for row in test])
            accuracy = float((model.classify(vectors).argmax(dim=1) == labels[test]).float().mean())
        references = {name: values[kept[test]] for name, values in sample.references.items()}
        accuracies = {"AbMIL": accuracy, "mean": torch.nan}
        for name, values in {"AbMIL": vectors, "mean": means[test]}.items():
            key = {"cohort": sample.name, "pooling": name, "accuracy": accuracies[name]}
            rows += [key | row for row in score_draws([values], references, ks)]
    return rows


def _bag(patient: Patient) -> Tensor:
    assert patient.slides is not None
    return patient.slides[:]


def _fit(model: AttentionPooling, patients: list[Patient], labels: Tensor) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.01)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(patients)).split(BATCH):
            bags = [
                _bag(sample_patches(patients[r], PATCHES, torch.default_generator)) for r in rows
            ]
            loss = nn.functional.cross_entropy(model.classify(model(bags)), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    model.eval()
