"""``gpdbn``: bilinear forms within and between genes and slides."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Features, ModelOutput, Widths
from hypersurv.models.base import register_model
from hypersurv.models.rival import COX, PROTOCOL, Rival, require_positive
from hypersurv.nn.stems import dense, gene_linear, patch_linear


@register_model("gpdbn")
class GPDBN(Rival):
    """The genomic and pathological deep bilinear network, in its Cox form (Wang et al., 2021).

    Bilinear forms of genes with slides, genes with genes and slides with slides join the two
    vectors in a deep network, whose scores lie between −3 and 3.

    Departures: the paper selects 32 genes and 32 handcrafted image features beforehand. We learn
    a linear map to ``config.dim`` from all the genes, and one from the mean patch. There is no
    L1 penalty, and the learning rate is constant.

    Args:
        widths: The width of each modality.
        outputs: The width of the scores.
        config: Gives the two vectors' width and the dropout.
        forms: The bilinear forms of each pair.
        hidden: The widths of the deep network at a ``dim`` of 32. They scale with it.
    """

    label = "GPDBN"
    citation = (
        "Wang et al. (2021). GPDBN: deep bilinear network integrating both genomic data and "
        "pathological images for breast cancer prognosis prediction. Bioinformatics."
    )
    published = PROTOCOL | COX | {"dim": 32, "dropout": 0.3, "weight_decay": 1e-6, "epochs": 150}

    def __init__(
        self,
        widths: Widths,
        outputs: int,
        config: HyperSurvConfig,
        forms: int = 20,
        hidden: Sequence[int] = (500, 256, 128, 32),
    ) -> None:
        super().__init__(widths, outputs)
        require_positive(forms=forms)
        dim = config.dim
        self.genes = gene_linear(widths, dim, config)
        self.slides = patch_linear(widths["slides"], dim, config)
        self.forms = nn.ModuleList(dense(dim * dim, forms) for _ in range(3))
        sizes = [2 * dim + 3 * forms, *(max(size * dim // 32, 1) for size in hidden)]
        layers = [dense(*pair, config.dropout) for pair in itertools.pairwise(sizes)]
        self.network = nn.Sequential(*layers)
        self.head = nn.Linear(sizes[-1], outputs)

    def fuse(self, genes: Tensor, slides: Tensor) -> Tensor:
        """Two ``(B, dim)`` vectors, followed by the three sets of forms."""
        pairs = (genes, slides), (genes, genes), (slides, slides)
        products = [(left[:, :, None] * right[:, None]).flatten(1) for left, right in pairs]
        forms = [form(product) for form, product in zip(self.forms, products, strict=True)]
        return torch.cat([genes, slides, *forms], dim=1)

    def forward(self, features: Features) -> ModelOutput:
        genes = self.genes(features["genes"].values[:, 0])
        embedding = self.network(self.fuse(genes, self.slides(features["slides"].mean())))
        return ModelOutput(6 * self.head(embedding).sigmoid() - 3, embedding=embedding)
