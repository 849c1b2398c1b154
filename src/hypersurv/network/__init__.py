"""The network: preprocessing, a model and the linear branch joined, and its checkpoints."""

from hypersurv.network.network import HyperSurvNetwork

__all__ = ["HyperSurvNetwork"]
