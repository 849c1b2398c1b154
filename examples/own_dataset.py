"""Your own Dataset and no store: first under Lightning, then in a hand-written loop."""

import lightning as L
import torch
from torch.utils.data import DataLoader, Dataset

from hypersurv import HyperSurvModule, HyperSurvNetwork, Patient, collate


class Simulated(Dataset):
    def __init__(self, numbers):
        self.numbers = numbers

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, index):
        number = self.numbers[index]
        random = torch.Generator().manual_seed(number)
        risk = torch.randn((), generator=random)
        return Patient(
            f"patient {number}",
            time=float(30 * (-risk).exp()),
            event=number % 3 > 0,
            slides=torch.randn(50, 64, generator=random) + risk,
            genes=[torch.randn(size, generator=random) + risk for size in (20, 12)],
            report=torch.randn(9, 32, generator=random) if number % 5 else None,
        )


train, val = Simulated(range(96)), Simulated(range(96, 128))
loader = DataLoader(train, batch_size=16, shuffle=True, collate_fn=collate)

trainer = L.Trainer(max_epochs=2, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(HyperSurvModule.from_patients(train), loader, DataLoader(val, 16, collate_fn=collate))
print(f"Validation C-index: {trainer.callback_metrics['val/c_index']:.2f}")

network = HyperSurvNetwork.from_patients(train)
optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
for batch in loader:
    optimizer.zero_grad()
    network(batch).loss.backward()
    optimizer.step()
network.save("network.ckpt")
with torch.no_grad():
    risk = HyperSurvNetwork.load("network.ckpt")([val[0]]).risk
print(f"A new patient's risk: {risk.item():.1f}")
