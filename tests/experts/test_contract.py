import pytest
from torch import nn

from hypersurv import Expert, list_experts
from hypersurv.testing import check_expert


@pytest.mark.parametrize("name", list_experts())
def test_the_registry_keeps_the_contract(name):
    check_expert(name)


@pytest.mark.parametrize("landmarks", [None, 4, 64])
def test_each_attention_keeps_the_contract(landmarks):
    check_expert("trans", options={"heads": 2, "landmarks": landmarks})


def gene_mean(values, tokens):
    genes = (tokens.mask & (tokens.modality == 1))[..., None]
    return (values * genes).sum(1, keepdim=True) / genes.sum(1, keepdim=True)


FAULTS = {
    "shape": lambda values, tokens: values[:, 1:],
    "padding": lambda values, tokens: values + values.mean(dim=1, keepdim=True),
    "batch mates": lambda values, tokens: values - values[tokens.mask].mean(dim=0),
    "absent modality": lambda values, tokens: values + gene_mean(values, tokens),
    "gradients": lambda values, tokens: tokens.values + values.detach(),
    "bfloat16": lambda values, tokens: values * float(values.detach().numpy().any()),
}


@pytest.mark.parametrize("rule", FAULTS)
def test_each_kind_of_broken_expert_is_caught(rule):
    class Broken(Expert):
        def __init__(self, dim):
            super().__init__(dim)
            self.mix = nn.Linear(dim, dim)

        def forward(self, tokens):
            values = self.mix(tokens.values)
            return tokens.with_values(FAULTS[rule](values, tokens))

    with pytest.raises(AssertionError, match=f"\n{rule}: "):
        check_expert(Broken)
