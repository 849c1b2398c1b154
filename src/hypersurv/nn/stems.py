"""The first layers of the published models: patches and genes to vectors.

A modality that a patient lacks is the training mean, which is zero: one average patch, or average
genes. So every row has a token, and no softmax is over nothing.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Feature, Widths
from hypersurv.core.tokens import with_one_real


class SlowLinear(nn.Linear):
    """A linear layer whose input is scaled down, so that Adam overfits its many weights later.

    Args:
        width: The input's width.
        dim: The output's.
        gain: The factor on the input.
        dropout: The share of the input's columns that is hidden from a patient in each step.
    """

    def __init__(self, width: int, dim: int, gain: float, dropout: float) -> None:
        super().__init__(width, dim)
        self.gain, self.dropout = gain, dropout
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.dropout:
            columns = input.new_ones(len(input), *[1] * (input.ndim - 2), self.in_features)
            input = input * F.dropout(columns, self.dropout)
        return F.linear(input, self.gain * self.weight, self.bias)


def patch_linear(width: int, dim: int, config: HyperSurvConfig) -> SlowLinear:
    """The first layer on patch features, scaled by the root of ``full_gain_width / width``."""
    share = min((config.full_gain_width or width) / width, 1)
    return SlowLinear(width, dim, share**0.5, config.input_dropout)


def gene_linear(widths: Widths, dim: int, config: HyperSurvConfig, genes: int = 0) -> SlowLinear:
    """The first layer on all the genes, or on so many of them, slowed by ``config.gene_norm``."""
    gain = config.gene_norm / widths["genes"] ** 0.5 if config.gene_norm else 1.0
    return SlowLinear(genes or widths["genes"], dim, gain, config.input_dropout)


def dense(width: int, dim: int, dropout: float = 0.0) -> nn.Sequential:
    """A linear layer, a ReLU and dropout."""
    return nn.Sequential(nn.Linear(width, dim), nn.ReLU(), nn.Dropout(dropout))


def self_normalising(layer: nn.Module, dropout: float) -> nn.Sequential:
    """A layer followed by the SELU and alpha dropout of Klambauer et al. (2017)."""
    return nn.Sequential(layer, nn.SELU(), nn.AlphaDropout(dropout))


def gene_network(widths: Widths, config: HyperSurvConfig) -> nn.Sequential:
    """A self-normalising network of two layers, from ``(B, genes)`` to ``(B, dim)``."""
    second = nn.Linear(config.dim, config.dim)
    nn.init.normal_(second.weight, std=config.dim**-0.5)
    nn.init.zeros_(second.bias)
    layers = gene_linear(widths, config.dim, config), second
    return nn.Sequential(*(self_normalising(layer, config.dropout) for layer in layers))


class TokenwiseLinear(nn.Module):
    """A linear layer of its own for each token of ``(B, tokens, dim)`` values.

    Args:
        tokens: How many there are.
        dim: Their width, before and after.
        spread: The standard deviation of the first biases.
    """

    def __init__(self, tokens: int, dim: int, spread: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(tokens, dim, dim) * dim**-0.5)
        self.bias = nn.Parameter(torch.randn(tokens, 1, dim) * spread)

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, values.transpose(0, 1), self.weight).transpose(0, 1)


class GroupNetworks(nn.Module):
    """A self-normalising network of two layers for each gene group, giving ``(B, groups, dim)``."""

    columns: Tensor

    def __init__(self, widths: Widths, config: HyperSurvConfig) -> None:
        super().__init__()
        groups = list(widths.gene_groups.values()) or [list(range(widths["genes"]))]
        self.sizes = [len(columns) for columns in groups]
        self.first = nn.ModuleList(gene_linear(widths, config.dim, config, n) for n in self.sizes)
        # Biases of unit size keep a later layer norm from undoing the first layer's small gain.
        second = TokenwiseLinear(len(groups), config.dim, spread=1.0)
        self.rest = nn.Sequential(
            nn.SELU(), nn.AlphaDropout(config.dropout), self_normalising(second, config.dropout)
        )
        columns = torch.tensor([column for own in groups for column in own], dtype=torch.int64)
        self.register_buffer("columns", columns, persistent=False)

    def __len__(self) -> int:
        return len(self.sizes)

    def forward(self, genes: Feature) -> Tensor:
        groups = genes.values[:, 0].index_select(1, self.columns).split(self.sizes, dim=1)
        hidden = [layer(group) for layer, group in zip(self.first, groups, strict=True)]
        tokens: Tensor = self.rest(torch.stack(hidden, dim=1))
        return tokens


class PatchNetwork(nn.Module):
    """A linear layer, a ReLU and dropout on each patch. It returns the tokens and their mask."""

    def __init__(self, widths: Widths, dim: int, config: HyperSurvConfig) -> None:
        super().__init__()
        first = patch_linear(widths["slides"], dim, config)
        self.layers = nn.Sequential(first, nn.ReLU(), nn.Dropout(config.dropout))

    def forward(self, slides: Feature) -> tuple[Tensor, Tensor]:
        return self.layers(slides.values), with_one_real(slides.mask)
