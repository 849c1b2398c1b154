"""One plug-in of each kind, as a user would write them."""

from torch import nn

import hypersurv as hs


@hs.register_model("test-mean")
class MeanPool(hs.Model):
    def __init__(self, widths, outputs, hidden=16):
        super().__init__(widths, outputs)
        layers = nn.Linear(widths["slides"], hidden), nn.ReLU(), nn.Linear(hidden, outputs)
        self.head = nn.Sequential(*layers)

    def forward(self, features):
        return self.head(features["slides"].mean())


@hs.register_pooling("test-peak")
class Peak(hs.Pooling):
    def forward(self, values, mask):
        return values.masked_fill(~mask[..., None], -1e4).amax(dim=1)


@hs.register_loss("test-pairs")
def pairs(risk, time, event):
    before = event[:, None] & (time[:, None] < time)
    return ((risk - risk[:, None]).sigmoid() * before).sum() / before.sum().clamp_min(1)


@hs.register_expert("test-zero")
class Zero(hs.Expert):
    def forward(self, tokens):
        self.sizes = tokens.sizes
        return tokens.with_values(0 * tokens.values)
