"""``check_model`` passes a sound model, and names the rule that each broken one breaks."""

import pytest
import torch
from torch import nn

from hypersurv import Model
from hypersurv.core.features import ModelOutput
from hypersurv.testing import check_model


class MeanPool(Model):
    def __init__(self, widths, outputs, hidden=16):
        super().__init__(widths, outputs)
        self.head = nn.Sequential(
            nn.Linear(widths["slides"], hidden), nn.ReLU(), nn.Linear(hidden, outputs)
        )

    def forward(self, features):
        return self.head(features["slides"].mean())


def variant(forward):
    return type("Broken", (MeanPool,), {"forward": lambda self, x: forward(self.head, x["slides"])})


def lone_sum(head, bag):
    return head(bag.values.sum(dim=1) / bag.mask.sum(dim=1, keepdim=True))


def float_only(head, bag):
    scores = head(bag.mean())
    return torch.zeros(scores.shape).index_add(0, torch.arange(len(scores)), scores)


def steep(head, bag):
    scores = head(bag.mean())
    return scores + (scores - scores.detach()).sqrt()


BROKEN = {
    "shape: .*(B, outputs)": lambda head, bag: head(bag.mean())[:, :1],
    "shape: slides was changed": lambda head, bag: head(bag.values.mul_(2).sum(dim=1)),
    "shape: the attention": lambda head, bag: ModelOutput(head(bag.mean()), attention=bag.mask),
    "padding": lambda head, bag: head(bag.values.mean(dim=1)),
    "batch mates": lambda head, bag: head(bag.mean() - bag.mean().mean(dim=0)),
    "absent modality": lone_sum,
    "random state": lambda head, bag: head(nn.functional.dropout(bag.mean())),
    "gradients: no gradient reaches head.0": lambda h, bag: h[2](h[0](bag.mean()).detach()),
    "gradients: .* not finite": steep,
    "bfloat16": float_only,
}


def test_the_simplest_model_passes():
    check_model(MeanPool, options={"hidden": 8})


def test_options_reach_the_model():
    with pytest.raises(ValueError, match="depth"):
        check_model(MeanPool, options={"depth": 8})


@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_model_is_caught(rule):
    with pytest.raises(AssertionError, match=f"\n{rule}"):
        check_model(variant(BROKEN[rule]))
