"""A metric of your own. It is handed the arguments that its `update` names."""

import lightning as L
from torchmetrics import MeanMetric

from hypersurv import CohortDataModule, HyperSurvModule, simulate_cohort


class SurvivalAtDeath(MeanMetric):
    """The predicted chance of outliving the bin in which a patient died."""

    def update(self, survival, edges, time, event) -> None:
        bins = (time[:, None] > edges[:-1]).sum(dim=1, keepdim=True)
        super().update(survival.gather(1, bins)[event])


data = CohortDataModule(simulate_cohort("example.zarr", overwrite=True))
model = HyperSurvModule.from_datamodule(data, metrics={"at_death": SurvivalAtDeath()})
trainer = L.Trainer(max_epochs=2, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(model, data)
print(f"Survival at death: {trainer.callback_metrics['val/at_death']:.2f}")
