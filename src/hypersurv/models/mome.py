"""``mome``: a mixture of multimodal experts that encodes each modality in turn."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Features, ModelOutput, Widths
from hypersurv.core.tokens import masked_mean
from hypersurv.models.base import register_model
from hypersurv.models.rival import PROTOCOL, Rival, require_positive
from hypersurv.nn.mil import after, heatmap
from hypersurv.nn.norm import RMSNorm
from hypersurv.nn.nystrom import NystromLayer
from hypersurv.nn.stems import GroupNetworks, PatchNetwork, self_normalising


class Side(NamedTuple):
    """One modality's ``(B, N, dim)`` tokens. The patches have a mask, and the genes need none."""

    tokens: Tensor
    mask: Tensor | None = None

    def of(self, rows: Tensor) -> "Side":
        """Some of the patients."""
        return Side(self.tokens[rows], None if self.mask is None else self.mask[rows])

    def mean(self, layer: nn.Module) -> Tensor:
        """``(B, dim)`` the mean of a layer over the real tokens."""
        values: Tensor = layer(self.tokens)
        return values.mean(dim=1) if self.mask is None else masked_mean(values, self.mask)


class TransFusion(nn.Module):
    """Self-attention over both sides."""

    def __init__(self, config: HyperSurvConfig) -> None:
        super().__init__()
        self.layer = NystromLayer(config)

    def forward(self, own: Side, other: Side) -> Tensor:
        # The side with padding goes last, so that the real tokens come first.
        first, last = (own, other) if own.mask is None else (other, own)
        count = first.tokens.shape[1]
        mask = None if last.mask is None else after(count, last.mask)
        tokens: Tensor = self.layer(torch.cat([first.tokens, last.tokens], dim=1), mask)
        return tokens[:, :count] if own.mask is None else tokens[:, count:]


class BottleneckFusion(nn.Module):
    """A few tokens read the other side, and are all that this side sees of it."""

    def __init__(self, config: HyperSurvConfig, bottlenecks: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.rand(1, bottlenecks, config.dim))
        self.read, self.write = TransFusion(config), TransFusion(config)

    def forward(self, own: Side, other: Side) -> Tensor:
        messengers = self.read(Side(self.tokens.expand(len(own.tokens), -1, -1)), other)
        tokens: Tensor = self.write(own, Side(messengers))
        return tokens


class SNNFusion(nn.Module):
    """An SNN of each token, plus the mean of another over the other side."""

    def __init__(self, config: HyperSurvConfig) -> None:
        super().__init__()
        dim = config.dim
        self.own, self.other = (
            nn.Sequential(RMSNorm(dim), self_normalising(nn.Linear(dim, dim), config.dropout))
            for _ in range(2)
        )

    def forward(self, own: Side, other: Side) -> Tensor:
        tokens: Tensor = self.own(own.tokens)
        return tokens + other.mean(self.other)[:, None]


class MixtureLayer(nn.Module):
    """A gate sends each patient to one of three experts, or leaves the tokens as they are."""

    def __init__(self, config: HyperSurvConfig, bottlenecks: int) -> None:
        super().__init__()
        dim = config.dim
        self.experts = nn.ModuleList(
            [TransFusion(config), BottleneckFusion(config, bottlenecks), SNNFusion(config)]
        )
        self.own, self.other = (
            nn.Sequential(nn.Linear(dim, dim), RMSNorm(dim), nn.GELU()) for _ in range(2)
        )
        self.gate = nn.Linear(dim, len(self.experts) + 1)

    def forward(self, own: Side, other: Side) -> Side:
        logits = self.gate(own.mean(self.own) + other.mean(self.other))
        chance, choice = logits.softmax(dim=1).max(dim=1)
        tokens = own.tokens
        for index, expert in enumerate(self.experts):
            rows = (choice == index).nonzero()[:, 0]
            if len(rows):
                result = expert(own.of(rows), other.of(rows))
                tokens = tokens.index_copy(0, rows, result.to(tokens.dtype))
        one = 1 + (chance - chance.detach())  # It carries the gate's gradient.
        return Side(tokens * one[:, None, None], own.mask)


@register_model("mome")
class MoME(Rival):
    """The mixture of multimodal experts (Xiong et al., 2024).

    Patches and gene groups are encoded in turn, each with the other as its reference, by the one
    expert that a gate chooses. A class token then reads them all.

    Departures: the gate learns by a straight-through gradient, and the class and bottleneck
    tokens are learnt. Attention has layer norms and plain residuals. Bags come whole.

    Args:
        widths: The width of each modality, and the gene groups.
        outputs: The width of the scores.
        config: Gives the hidden width, the heads and the dropout.
        rounds: How often each modality is encoded.
        bottlenecks: The tokens of the bottleneck expert.
    """

    label = "MoME"
    citation = (
        "Xiong et al. (2024). MoME: mixture of multimodal experts for cancer survival "
        "prediction. MICCAI."
    )
    published = PROTOCOL | {"dim": 512}

    def __init__(
        self,
        widths: Widths,
        outputs: int,
        config: HyperSurvConfig,
        rounds: int = 2,
        bottlenecks: int = 2,
    ) -> None:
        super().__init__(widths, outputs)
        require_positive(rounds=rounds, bottlenecks=bottlenecks)
        self.patches = PatchNetwork(widths, config.dim, config)
        self.genes = GroupNetworks(widths, config)
        self.slide_layers = nn.ModuleList(MixtureLayer(config, bottlenecks) for _ in range(rounds))
        self.gene_layers = nn.ModuleList(MixtureLayer(config, bottlenecks) for _ in range(rounds))
        self.token = nn.Parameter(torch.rand(1, 1, config.dim))
        self.reader = NystromLayer(config)
        self.head = nn.Linear(config.dim, outputs)

    def forward(self, features: Features) -> ModelOutput:
        patches, mask = self.patches(features["slides"])
        slides, genes = Side(patches, mask), Side(self.genes(features["genes"]))
        for slide_layer, gene_layer in zip(self.slide_layers, self.gene_layers, strict=True):
            slides = slide_layer(slides, genes)
            genes = gene_layer(genes, slides)

        tokens = torch.cat([self.token.expand(len(mask), 1, -1), genes.tokens, slides.tokens], 1)
        before, attention = 1 + len(self.genes), None
        mask = after(before, mask)
        embedding = self.reader(tokens, mask)[:, 0]
        if not self.training:
            weights = self.reader.first_row(tokens, mask)[:, before:]
            attention = heatmap(weights, features["slides"].mask)
        return ModelOutput(self.head(embedding), embedding=embedding, attention=attention)
