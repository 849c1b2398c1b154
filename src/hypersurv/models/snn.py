"""``snn-2017``: a self-normalising network on genes."""

from torch import nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Features, ModelOutput, Widths
from hypersurv.models.base import register_model
from hypersurv.models.rival import Rival
from hypersurv.nn.stems import gene_network


@register_model("snn-2017")
class SNN(Rival):
    """Two layers with SELU and alpha dropout on all the genes (Klambauer et al., 2017).

    Departures: the paper has no survival task, so the depth and the recipe are those of MCAT's
    baseline. The first layer starts with torch's smaller weights.

    Args:
        widths: The width of each modality.
        outputs: The width of the scores.
        config: Gives the hidden width and the dropout.
    """

    label = "SNN"
    citation = "Klambauer et al. (2017). Self-normalizing neural networks. NeurIPS."
    modalities = ("genes",)

    def __init__(self, widths: Widths, outputs: int, config: HyperSurvConfig) -> None:
        super().__init__(widths, outputs)
        self.genes = gene_network(widths, config)
        self.head = nn.Linear(config.dim, outputs)

    def forward(self, features: Features) -> ModelOutput:
        embedding = self.genes(features["genes"].values[:, 0])
        return ModelOutput(self.head(embedding), embedding=embedding)
