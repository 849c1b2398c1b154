"""Our versions of the usual rivals. They share HyperSurv's tokens, hazard head and training."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Modality, Tokens
from hypersurv.nn.fusion import Readout, attention_pool

RIVAL_MODALITIES = {"abmil": ["slides"], "snn": ["genes"], "mcat": ["slides", "genes"]}


class GatedScorer(nn.Module):
    """The gated attention score of Ilse et al. (2018): ``wᵀ(tanh(Vx) ⊙ sigmoid(Ux))``."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.gates = nn.Linear(dim, 2 * dim)
        self.score = nn.Sequential(nn.Dropout(dropout), nn.Linear(dim, 1, bias=False))

    def forward(self, values: Tensor) -> Tensor:
        content, gate = self.gates(values).chunk(2, dim=-1)
        return torch.as_tensor(self.score(content.tanh() * gate.sigmoid()))


class Concatenation(nn.Module):
    """Each modality pooled on its own, and the results side by side.

    On slides alone this is AbMIL, and on genes alone a self-normalising network.
    """

    def __init__(self, config: HyperSurvConfig) -> None:
        super().__init__()
        self.scorers = nn.ModuleList(GatedScorer(config.dim, config.dropout) for _ in Modality)

    def forward(self, tokens: Tokens) -> Readout:
        return attention_pool(tokens, self.scorers)


class CoAttention(Concatenation):
    """MCAT (Chen et al. 2021): gene tokens query the patches, and a transformer reads each set.

    A patient without genes has learned queries in their place.
    """

    def __init__(self, config: HyperSurvConfig) -> None:
        super().__init__(config)
        dim = config.dim
        self.query, self.key, self.value = (nn.Linear(dim, dim) for _ in range(3))
        self.stand_in = nn.Parameter(torch.zeros(dim))
        self.readers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                dim, config.heads, 2 * dim, config.dropout, batch_first=True, norm_first=True
            )
            for _ in (Modality.SLIDE, Modality.GENE)
        )

    def forward(self, tokens: Tokens) -> Readout:
        slides, genes = tokens.view(Modality.SLIDE), tokens.view(Modality.GENE)
        spare = self.stand_in.to(genes.values.dtype).expand(len(genes.values), 1, -1)
        queries = torch.cat([genes.values, spare], dim=1)
        asking = torch.cat([genes.mask, ~genes.mask.any(dim=1, keepdim=True)], dim=1)
        found = torch.zeros_like(queries)
        if slides.mask.shape[1]:
            key, value = self.key(slides.values)[:, None], self.value(slides.values)[:, None]
            query, allowed = self.query(queries)[:, None], slides.mask[:, None, None]
            found = F.scaled_dot_product_attention(query, key, value, allowed)[:, 0]
        sets = zip(self.readers, (found, queries), strict=True)
        values = torch.cat([read(x, src_key_padding_mask=~asking) for read, x in sets], dim=1)
        mask = torch.cat([asking & slides.mask.any(1, keepdim=True), F.pad(genes.mask, (0, 1))], 1)
        size = queries.shape[1]
        modality = (torch.arange(2 * size, device=mask.device) // size).expand(mask.shape)
        guided = Tokens(values * mask[..., None], mask, modality, sizes=(size, size, 0))
        return Readout(tokens, attention_pool(guided, self.scorers).pooled, {})
