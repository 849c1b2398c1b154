"""A pooling of your own: each feature's largest value over a modality's tokens."""

import lightning as L

import hypersurv as hs


@hs.register_pooling("peak")
class Peak(hs.Pooling):
    def forward(self, values, mask):
        return values.masked_fill(~mask[..., None], -1e4).amax(dim=1)


if __name__ == "__main__":
    hs.testing.check_pooling(Peak)
    data = hs.CohortDataModule(hs.simulate_cohort("example.zarr", overwrite=True))
    model = hs.HyperSurvModule.from_datamodule(data, hs.HyperSurvConfig(pooling="peak"))
    trainer = L.Trainer(max_epochs=3, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    print(f"The network's own C-index: {trainer.callback_metrics['val/network_c_index']:.2f}")
