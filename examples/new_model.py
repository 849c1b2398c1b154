"""A model of your own. `hypersurv cv COHORT --plugin new_model.py --set model=mean` runs it too."""

import lightning as L
from torch import nn

import hypersurv as hs


@hs.register_model("mean")
class MeanPool(hs.Model):
    def __init__(self, widths, outputs, hidden=16):
        super().__init__(widths, outputs)
        layers = nn.Linear(widths["slides"], hidden), nn.ReLU(), nn.Linear(hidden, outputs)
        self.head = nn.Sequential(*layers)

    def forward(self, features):
        return self.head(features["slides"].mean())


if __name__ == "__main__":
    hs.testing.check_model(MeanPool)
    data = hs.CohortDataModule(hs.simulate_cohort("example.zarr", 400, overwrite=True))
    config = hs.HyperSurvConfig(model="mean", model_options={"hidden": 8})
    model = hs.HyperSurvModule.from_datamodule(data, config)
    trainer = L.Trainer(max_epochs=4, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    print(f"Held-out C-index: {trainer.test(model, data)[0]['test/c_index']:.2f}")
