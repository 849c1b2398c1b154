"""A second task on `output.embedding`: here, whether a simulated tumour is of a late stage."""

import lightning as L
import torch
import torch.nn.functional as F

import hypersurv as hs


class WithSubtype(hs.HyperSurvModule):
    def __init__(self, config=None):
        super().__init__(config)
        self.subtype = torch.nn.Linear(3 * self.config.dim, 2)  # A vector for each modality.

    def training_step(self, batch, batch_idx):
        output = self(batch)
        late = [patient.covariates["stage"] in ("III", "IV") for patient in batch]
        loss = F.cross_entropy(self.subtype(output.embedding), batch.ids.new_tensor(late))
        self.log("train/subtype", loss, on_step=False, on_epoch=True, batch_size=len(batch))
        return output.loss + loss


data = hs.CohortDataModule(hs.simulate_cohort("example.zarr", overwrite=True))
trainer = L.Trainer(max_epochs=5, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(WithSubtype.from_datamodule(data), data)
print(f"Subtype loss: {trainer.callback_metrics['train/subtype']:.2f}")
