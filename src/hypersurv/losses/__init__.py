"""The built-in survival losses. :func:`hypersurv.register_loss` adds your own."""

from hypersurv.losses.cox import cox
from hypersurv.losses.nll import nll

__all__ = ["cox", "nll"]
