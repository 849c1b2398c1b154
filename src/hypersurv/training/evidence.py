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
        """The posterior mean of the network's share, under the config's beta prior.

        A few events leave it near the prior, and so near the linear branch. Many can take it
        almost to 0 or 1.
        """
        edges = np.linspace(0, 1, _STEPS + 1)
        shape = config.share_prior_strength * np.array([config.share_prior, 1 - config.share_prior])
        prior = np.diff(betainc(*shape, edges)).clip(min=1e-300)
        shares = (edges[:-1] + edges[1:]) / 2
        misfits = np.array([self.misfit(share) for share in shares])
        return float(softmax(np.log(prior) - misfits) @ shares)
