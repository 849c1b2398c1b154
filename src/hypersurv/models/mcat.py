"""``mcat-2021``: the multimodal co-attention transformer."""

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Features, ModelOutput, Widths
from hypersurv.models.base import register_model
from hypersurv.models.rival import Rival
from hypersurv.nn.mil import SetTransformer, heatmap
from hypersurv.nn.stems import GroupNetworks, PatchNetwork, dense


class GeneGuided(Rival):
    """Gene groups gather the patches. Each of the two sets is read, and the results are fused."""

    def __init__(self, widths: Widths, outputs: int, config: HyperSurvConfig) -> None:
        super().__init__(widths, outputs)
        dim = config.dim
        self.patches, self.genes = PatchNetwork(widths, dim, config), GroupNetworks(widths, config)
        self.slide_reader, self.gene_reader = SetTransformer(config), SetTransformer(config)
        self.fusion = nn.Sequential(dense(2 * dim, dim), dense(dim, dim))
        self.head = nn.Linear(dim, outputs)

    def gather(self, genes: Tensor, patches: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """``(B, groups, dim)`` what each group finds, and its ``(B, groups, N)`` weights."""
        raise NotImplementedError

    def forward(self, features: Features) -> ModelOutput:
        slides, genes = features["slides"], self.genes(features["genes"])
        found, weights = self.gather(genes, *self.patches(slides))
        slide_vector, shares = self.slide_reader(found)
        gene_vector, _ = self.gene_reader(genes)
        embedding = self.fusion(torch.cat([slide_vector, gene_vector], dim=1))
        attention = heatmap((shares[..., None] * weights).sum(dim=1), slides.mask)
        return ModelOutput(self.head(embedding), embedding=embedding, attention=attention)


@register_model("mcat-2021")
class MCAT(GeneGuided):
    """Gene groups query the patches with one head of attention (Chen et al., 2021).

    Departures: fusion is by concatenation only.

    Args:
        widths: The width of each modality, and the gene groups.
        outputs: The width of the scores.
        config: Gives the hidden width, the transformers' heads and the dropout.
    """

    label = "MCAT"
    citation = (
        "Chen et al. (2021). Multimodal co-attention transformer for survival prediction in "
        "gigapixel whole slide images. ICCV."
    )

    def __init__(self, widths: Widths, outputs: int, config: HyperSurvConfig) -> None:
        super().__init__(widths, outputs, config)
        self.coattention = nn.MultiheadAttention(config.dim, 1, batch_first=True)

    def gather(self, genes: Tensor, patches: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        found, weights = self.coattention(genes, patches, patches, key_padding_mask=~mask)
        return found, weights
