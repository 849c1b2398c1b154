"""``attnmil``: attention-based multiple instance learning."""

from torch import nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Features, ModelOutput, Widths
from hypersurv.models.base import register_model
from hypersurv.models.rival import PROTOCOL, Rival
from hypersurv.nn.mil import GatedAttention, heatmap
from hypersurv.nn.stems import PatchNetwork


@register_model("attnmil")
class AttnMIL(Rival):
    """The mean of the patches under gated attention (Ilse et al., 2018).

    Departures: the paper classifies small images. A dense layer on patch features replaces its
    convolutions, and the recipe is that of MCAT's baseline.

    Args:
        widths: The width of each modality.
        outputs: The width of the scores.
        config: Gives the hidden width and the dropout.
    """

    label = "AttnMIL"
    citation = "Ilse et al. (2018). Attention-based deep multiple instance learning. ICML."
    modalities = ("slides",)
    published = PROTOCOL | {"dim": 512}

    def __init__(self, widths: Widths, outputs: int, config: HyperSurvConfig) -> None:
        super().__init__(widths, outputs)
        self.patches = PatchNetwork(widths, config.dim, config)
        self.attention = GatedAttention(config.dim, max(config.dim // 2, 1), config.dropout)
        self.head = nn.Linear(config.dim, outputs)

    def forward(self, features: Features) -> ModelOutput:
        slides = features["slides"]
        embedding, weights = self.attention.pool(*self.patches(slides))
        attention = heatmap(weights, slides.mask)
        return ModelOutput(self.head(embedding), embedding=embedding, attention=attention)
