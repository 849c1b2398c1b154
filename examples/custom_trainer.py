"""Your own Trainer: early stopping, checkpoints, a logger, clipping and another optimiser."""

import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from hypersurv import CohortDataModule, HyperSurvModule, simulate_cohort


class WithAdamW(HyperSurvModule):
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=2e-3)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 3)]


data = CohortDataModule(simulate_cohort("example.zarr", overwrite=True), fold=0)
model = WithAdamW.from_datamodule(data)
watch = {"monitor": "val/c_index", "mode": "max"}
trainer = L.Trainer(
    max_epochs=3,
    devices=1,
    callbacks=[EarlyStopping(**watch), ModelCheckpoint(**watch)],
    logger=CSVLogger("runs"),
    gradient_clip_val=1.0,
)
trainer.fit(model, data)
scores = trainer.test(model, data, ckpt_path="best")[0]
print(f"Held-out C-index: {scores['test/c_index']:.2f}")
