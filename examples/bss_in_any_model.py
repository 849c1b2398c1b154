"""BSS in the validation of a model that has nothing else to do with this library."""

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset

from hypersurv.metrics import BoltzmannSemanticScore


class Encoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encode = torch.nn.Linear(32, 8)
        self.bss = BoltzmannSemanticScore(k=5)

    def training_step(self, batch):
        _, image, text = batch
        return torch.nn.functional.mse_loss(self.encode(image), text)

    def validation_step(self, batch):
        ids, image, text = batch
        self.bss.update(self.encode(image), text, ids)  # With ids, DDP's repeats count once.
        self.log("val/bss", self.bss)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


L.seed_everything(0)
images = torch.randn(400, 32)
columns = torch.arange(400), images, images[:, :8] + 0.3 * torch.randn(400, 8)
train, val = (TensorDataset(*(x[rows] for x in columns)) for rows in (slice(300), slice(300, 400)))
trainer = L.Trainer(max_epochs=5, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(Encoder(), DataLoader(train, 32, shuffle=True), DataLoader(val, 32))
print(f"BSS: {trainer.callback_metrics['val/bss']:.2f}")
