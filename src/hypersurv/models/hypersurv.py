"""HyperSurv: Tri-MoME layers, attention pooling and entailment cones."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hypersurv.core.compiling import eager, eager_frame
from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError, listing
from hypersurv.core.features import Features, ModelOutput, Widths
from hypersurv.core.presets import ALONE, PAPER
from hypersurv.core.registry import EXPERTS
from hypersurv.core.tokens import Modality, Tokens
from hypersurv.experts.base import make_expert
from hypersurv.models.base import Model, register_model
from hypersurv.nn.cones import ConeProjection, cone_terms
from hypersurv.nn.embedding import TokenEmbedding
from hypersurv.nn.gate import Gate
from hypersurv.nn.head import ScoreHead
from hypersurv.nn.readout import ModalityPooling, Readout
from hypersurv.nn.trimome import Member, Routed, TriMoME
from hypersurv.pooling.base import make_pooling


@register_model("hypersurv")
class HyperSurv(Model):
    """Tokens of every modality, fused by routed experts, pooled, and read by a linear head.

    Args:
        widths: The width of each modality.
        outputs: The width of the scores.
        config: Gives the layers, the experts, the pooling and the cones.
    """

    label = "HyperSurv"
    citation = (
        "Anonymous authors. Enhancing multimodal survival prediction with pathology reports in "
        "hyperbolic space."
    )
    micro_batches = True
    defaults: ClassVar[Mapping[str, Any]] = {
        key: HyperSurvConfig.model_fields[key].default for key in ALONE
    }
    published = PAPER

    def __init__(self, widths: Widths, outputs: int, config: HyperSurvConfig) -> None:
        super().__init__(widths, outputs)
        self.config = config
        self.embedding = TokenEmbedding(widths, config)
        names = self.embedding.names
        self.layers = nn.ModuleList(_layer(config, pool, len(names)) for pool in config.pools)
        self.pooling = ModalityPooling(make_pooling(config) for _ in names)
        self.head = ScoreHead(names, outputs, config)
        shift = config.cone_shift
        self.to_cones = nn.Identity() if shift is None else ConeProjection(config.dim, shift)

    @eager_frame
    def forward(self, features: Features) -> ModelOutput:
        embedded = self.embedding(features)
        tokens, layers = self._fuse(embedded)
        readout = self.pooling(tokens)
        scores, heads = self.head(embedded, readout.pooled)
        return self._output(scores, heads, self.to_cones(tokens), readout, layers)

    @eager_frame
    def _fuse(self, tokens: Tokens) -> tuple[Tokens, list[Routed]]:
        layers = []
        for layer in self.layers:
            layers.append(layer(tokens))
            tokens = layers[-1].tokens
        return tokens, layers

    @eager
    def _output(
        self,
        scores: Tensor,
        heads: dict[str, Tensor],
        tokens: Tokens,
        readout: Readout,
        layers: list[Routed],
    ) -> ModelOutput:
        losses, stats = cone_terms(tokens, readout.scores, self.config)
        if taken := losses.keys() & tokens.losses.keys():
            raise InputError(f"An expert's loss is named {listing(taken)}, which is taken.")
        for depth, (pool, routed) in enumerate(zip(self.config.pools, layers, strict=True)):
            for number, name in enumerate(pool):
                stats[f"share/{depth}/{name}"] = routed.choice == number
        return ModelOutput(
            scores,
            embedding=readout.pooled.flatten(1),
            attention=readout.attention(self.embedding.names),
            losses={**losses, **tokens.losses},
            heads=heads,
            stats=stats,
            running={"drift": torch.stack([x.drift for x in layers])} if layers else {},
            tokens=tokens,
        )

    def loss_weights(self) -> Mapping[str, float]:
        return {"fec": self.config.fec_weight, "tgc": self.config.tgc_weight}

    def update(self, running: Mapping[str, Tensor]) -> None:
        gates = [module for module in self.modules() if isinstance(module, Gate)]
        if self.config.gate_balance and running:
            for gate, drift in zip(gates, running["drift"], strict=True):
                gate.recentre(drift, self.config.gate_balance)

    def observe(self, features: Features) -> Tensor:
        tokens, _ = self._fuse(self.embedding(features))
        return torch.as_tensor(self.pooling(tokens).pooled[:, Modality.SLIDE])


def _layer(config: HyperSurvConfig, pool: list[str], modalities: int) -> TriMoME:
    def member(name: str) -> Member:
        options = EXPERTS.find(name).options_from(config) | config.expert_options.get(name, {})
        return Member(name, *make_expert(name, config.dim, options, modalities))

    most = config.gate_tokens if config.attention == "landmark" else None
    gate = Gate(config.dim, len(pool), modalities, most)
    shared = member(config.shared_expert) if config.shared_expert else None
    return TriMoME(gate, [member(name) for name in pool], shared)
