"""What validation patients say of the network: how well it fits, and how much it should count."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, softmax
from torch import Tensor

from hypersurv.core.config import HyperSurvConfig
from hypersurv.functional.ridge import cox_loss

_STEPS = 40


class Evidence(NamedTuple):
    """Each validation patient's scores and outcome, on the CPU."""

    network: Tensor
    linear: Tensor
    offset: Tensor
    time: Tensor
    event: Tensor
    cohort: Tensor

    def misfit(self, share: float) -> float:
        """The negative log partial likelihood, when the network has this share."""
        network, linear, offset, time = (x.double().numpy() for x in self[:4])
        loss = cox_loss(time, self.event.numpy(), self.cohort.numpy(), offset)
        return float(loss(share * network + (1 - share) * linear)[0])

    def share(self, config: HyperSurvConfig) -> float:
        """The posterior median of the network's share, under the config's beta prior.

        A few events leave it near the linear branch. Many can take it almost to 0 or 1.
        """
        edges = np.linspace(0, 1, _STEPS + 1)
        # An overfitted network's scores are spread wide, and a small share of them would decide
        # the ranking. So the prior is on the network's part of the blend's spread.
        weighted = edges * self._excess_spread()
        shape = config.share_prior_strength * np.array([config.share_prior, 1 - config.share_prior])
        prior = np.diff(betainc(*shape, weighted / (weighted + (1 - edges)))).clip(min=1e-300)
        misfits = np.array([self.misfit(share) for share in (edges[:-1] + edges[1:]) / 2])
        below = np.r_[0, softmax(np.log(prior) - misfits).cumsum()]
        return float(np.interp(0.5, below, edges))

    def _excess_spread(self) -> float:
        """How many times as widely the network's scores are spread as the branch's; at least 1."""
        network, linear = (np.std(x.double().numpy()) for x in (self.network, self.linear))
        return float(network / linear) if network > linear > 0 else 1.0
