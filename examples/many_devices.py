"""Plain DDP on two GPUs, or on two CPU processes, with a plug-in expert and a plug-in metric.

python many_devices.py COHORT.zarr
"""

import sys

import lightning as L
import torch
from torch import nn
from torchmetrics import MeanMetric

from hypersurv import (
    CohortDataModule,
    Expert,
    HyperSurvConfig,
    HyperSurvModule,
    Tokens,
    register_expert,
)


@register_expert("mine")
class Mine(Expert):
    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.mix = nn.Linear(dim, dim)

    def forward(self, tokens: Tokens) -> Tokens:
        return tokens.with_values(tokens.values + self.mix(tokens.values))


class MeanRisk(MeanMetric):
    def update(self, risk) -> None:
        super().update(risk)


data = CohortDataModule(sys.argv[1], fold=0, val_fraction=0.2, batch_size=16)
config = HyperSurvConfig(experts=["trans", "snn", "skip", "mine"])
model = HyperSurvModule.from_datamodule(data, config, metrics={"mine": MeanRisk()})
accelerator = "gpu" if torch.cuda.device_count() > 1 else "cpu"
trainer = L.Trainer(max_epochs=3, accelerator=accelerator, devices=2, strategy="ddp")
trainer.fit(model, data)
scores = trainer.test(model, data)[0]
trainer.save_checkpoint("model.ckpt")
if trainer.is_global_zero:
    print(f"Held-out C-index: {scores['test/c_index']:.2f}")
    print(f"Experts: {HyperSurvModule.load_from_checkpoint('model.ckpt').config.experts}")
