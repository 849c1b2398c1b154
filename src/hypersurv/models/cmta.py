"""``cmta``: each modality is translated into the other, and aligned with it."""

import torch
from torch import nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Features, ModelOutput, Widths
from hypersurv.models.base import register_model
from hypersurv.models.rival import PROTOCOL, Rival
from hypersurv.nn.mil import heatmap
from hypersurv.nn.nystrom import ClassTransformer
from hypersurv.nn.stems import GroupNetworks, PatchNetwork, dense


@register_model("cmta")
class CMTA(Rival):
    """Cross-modal translation and alignment (Zhou & Chen, 2023).

    Each modality has an encoder. Its tokens then query the other modality, and a decoder reads
    what they find. The loss ``alignment`` is the mean absolute difference between each decoder's
    class token and its encoder's, which that loss does not move.

    Departures: the gene networks' first layer is ``config.dim`` wide, not 1,024. Adam replaces
    SGD. The authors weight the alignment by cohort, and we by 1. It counts only for patients
    with both modalities.

    Args:
        widths: The width of each modality, and the gene groups.
        outputs: The width of the scores.
        config: Gives the hidden width, the transformers' heads and the dropout.
    """

    label = "CMTA"
    citation = (
        "Zhou and Chen (2023). Cross-modal translation and alignment for survival analysis. ICCV."
    )
    published = PROTOCOL | {"epochs": 30, "batch_size": 1}

    def __init__(self, widths: Widths, outputs: int, config: HyperSurvConfig) -> None:
        super().__init__(widths, outputs)
        dim = config.dim
        self.patches = PatchNetwork(widths, dim, config)
        self.deeper = dense(dim, dim, config.dropout)
        self.genes = GroupNetworks(widths, config)
        self.slide_encoder = ClassTransformer(config, bag=True)
        self.slide_decoder = ClassTransformer(config, bag=True)
        self.gene_encoder = ClassTransformer(config, bag=False)
        self.gene_decoder = ClassTransformer(config, bag=False)
        self.ask_genes = nn.MultiheadAttention(dim, 1, batch_first=True)
        self.ask_patches = nn.MultiheadAttention(dim, 1, batch_first=True)
        self.fusion = nn.Sequential(dense(2 * dim, dim), dense(dim, dim))
        self.head = nn.Linear(dim, outputs)

    def forward(self, features: Features) -> ModelOutput:
        slides = features["slides"]
        patches, mask = self.patches(slides)
        slide, patches, _ = self.slide_encoder(self.deeper(patches), mask)
        gene, groups, _ = self.gene_encoder(self.genes(features["genes"]))

        from_genes, _ = self.ask_genes(patches, groups, groups, need_weights=False)
        from_patches, weights = self.ask_patches(groups, patches, patches, key_padding_mask=~mask)
        translations = self.slide_decoder(from_genes, mask)[0], self.gene_decoder(from_patches)[0]

        encoded, translated = torch.cat([slide, gene], dim=1), torch.cat(translations, dim=1)
        embedding = self.fusion((encoded + translated) / 2)
        alignment = 2 * (translated - encoded.detach()).abs().mean(dim=1)  # A mean for each half.
        return ModelOutput(
            self.head(embedding),
            embedding=embedding,
            attention=heatmap(weights.mean(dim=1), slides.mask),
            losses={"alignment": alignment * (slides.present & features["genes"].present)},
        )
