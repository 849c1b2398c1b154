"""Leave-one-out retrieval: do a patient's nearest cases share their label?"""

from collections.abc import Sequence

import torch
from sklearn.metrics import f1_score
from torch import Tensor

from hypersurv.functional.neighbours import nearest

TOPS = (1, 3, 5)


def retrieval(values: Tensor, labels: Tensor, tops: Sequence[int] = TOPS) -> list[dict[str, float]]:
    """Majority-vote accuracy, macro F1 and mean average precision among the nearest ``top``.

    A tied vote goes to the nearest of the tied labels. A query's average precision is the mean
    precision at its hits, and zero without one. Patients labelled -1 are left out.

    Args:
        values: ``(n, width)`` embeddings.
        labels: ``(n,)`` whole numbers.
        tops: Numbers of neighbours. Each that is under n gives a row.
    """
    values, labels = values[labels >= 0], labels[labels >= 0]
    tops = [top for top in tops if top < len(labels)]
    if not tops:
        return []
    neighbour_labels = labels[nearest(values, max(tops))]
    rows = []
    for top in tops:
        near = neighbour_labels[:, :top]
        votes = (near[:, :, None] == near[:, None, :]).sum(dim=2)
        voted = near.gather(1, votes.argmax(dim=1, keepdim=True))[:, 0]
        hits = (near == labels[:, None]).double()
        precision = hits.cumsum(dim=1) / torch.arange(1, top + 1)
        average = (precision * hits).sum(dim=1) / hits.sum(dim=1).clamp(min=1)
        rows.append(
            {
                "top": top,
                "accuracy": float((voted == labels).double().mean()),
                "f1": float(f1_score(labels, voted, average="macro")),
                "mean_average_precision": float(average.mean()),
            }
        )
    return rows
