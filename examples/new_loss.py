"""A loss of your own: a smooth count of the pairs of patients that are in the wrong order."""

import lightning as L

import hypersurv as hs


@hs.register_loss("pairs", min_batch=2)
def pairs(risk, time, event):
    before = event[:, None] & (time[:, None] < time)
    return ((risk - risk[:, None]).sigmoid() * before).sum() / before.sum().clamp_min(1)


if __name__ == "__main__":
    hs.testing.check_loss(pairs)
    data = hs.CohortDataModule(hs.simulate_cohort("example.zarr", overwrite=True))
    model = hs.HyperSurvModule.from_datamodule(data, hs.HyperSurvConfig(loss="pairs"))
    trainer = L.Trainer(max_epochs=3, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    print(f"The network's own C-index: {trainer.callback_metrics['val/network_c_index']:.2f}")
