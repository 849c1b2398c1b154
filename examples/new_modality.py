"""A fourth modality needs no code. Here all the signal is in simulated radiology features."""

import lightning as L
import torch
from torch.utils.data import DataLoader

import hypersurv as hs


def patient(number):
    risk = torch.randn(())
    outcome = {"time": float(30 * (-risk).exp()), "event": number % 3 > 0}
    extras = {"radiology": torch.randn(16) + risk}
    return hs.Patient(number, slides=torch.randn(20, 8), extras=extras, **outcome)


torch.manual_seed(0)
train, val = [patient(n) for n in range(96)], [patient(n) for n in range(96, 144)]
loaders = [DataLoader(own, 16, shuffle=own is train, collate_fn=hs.collate) for own in (train, val)]
trainer = L.Trainer(max_epochs=3, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(hs.HyperSurvModule.from_patients(train), *loaders)
print(f"The network's own C-index: {trainer.callback_metrics['val/network_c_index']:.2f}")
