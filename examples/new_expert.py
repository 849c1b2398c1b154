"""An expert with an option and a loss term of its own, checked and then trained."""

import lightning as L
import torch
from torch import nn

from hypersurv import (
    CohortDataModule,
    Expert,
    HyperSurvConfig,
    HyperSurvModule,
    Modality,
    Tokens,
    register_expert,
    simulate_cohort,
)
from hypersurv.testing import check_expert


@register_expert("align")
class Align(Expert):
    """Adds the report's summary to every token, and draws the slides' summary towards it."""

    def __init__(self, dim: int, hidden: int = 16) -> None:
        super().__init__(dim)
        self.mix = nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, dim))

    def forward(self, tokens: Tokens) -> Tokens:
        slides, report = tokens.mean(Modality.SLIDE), tokens.mean(Modality.REPORT)
        both = tokens.has(Modality.SLIDE) & tokens.has(Modality.REPORT)
        gap = torch.where(both, (slides - report).square().mean(dim=-1), 0)
        return tokens.with_values(tokens.values + self.mix(report)[:, None]).with_loss("gap", gap)


check_expert(Align)
config = HyperSurvConfig(
    experts=["trans", "snn", "skip", "align"],
    expert_options={"align": {"hidden": 8}},
    loss_weights={"gap": 0.1},
)
data = CohortDataModule(simulate_cohort("example.zarr", overwrite=True))
trainer = L.Trainer(max_epochs=2, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(HyperSurvModule.from_datamodule(data, config), data)
print(f"Alignment loss: {trainer.callback_metrics['train/gap']:.3f}")
