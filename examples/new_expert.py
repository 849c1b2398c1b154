"""An expert of your own, with an option: it adds the report's summary to every token."""

import lightning as L
from torch import nn

import hypersurv as hs


@hs.register_expert("hint")
class Hint(hs.Expert):
    def __init__(self, dim, hidden=16):
        super().__init__(dim)
        self.mix = nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, dim))

    def forward(self, tokens):
        report = tokens.mean(hs.Modality.REPORT)
        return tokens.with_values(tokens.values + self.mix(report)[:, None])


if __name__ == "__main__":
    hs.testing.check_expert(Hint)
    config = hs.HyperSurvConfig(experts=["snn", "hint"], expert_options={"hint": {"hidden": 8}})
    data = hs.CohortDataModule(hs.simulate_cohort("example.zarr", overwrite=True))
    trainer = L.Trainer(max_epochs=3, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(hs.HyperSurvModule.from_datamodule(data, config), data)
    print(f"The network's own C-index: {trainer.callback_metrics['val/network_c_index']:.2f}")
