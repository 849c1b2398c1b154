"""The base class of models, and registering one."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.features import Features, ModelOutput, Outcomes, Widths
from hypersurv.core.presets import ALONE
from hypersurv.core.registry import MODELS, takes

__all__ = ["MODELS", "Model", "list_models", "make_model", "register_model"]


class Model(nn.Module):
    """A survival model: features in, scores out.

    Subclasses take ``widths`` and ``outputs`` first, and further keyword arguments from
    ``config.model_options``. One that names ``config`` gets the whole config. A row of the
    features always has some modality, and its scores must not depend on the other rows.

    Args:
        widths: The width of each modality, and the gene groups.
        outputs: The width of the scores: 1 for a proportional score, else the number of bins.
            Auxiliary labels add one.

    Attributes:
        label: The name in tables and figures.
        citation: The paper to cite, or several with semicolons between them.
        modalities: The modalities that it reads, or ``None`` for any.
        micro_batches: Whether a bag may come in parts, each a row with all the other modalities.
        defaults: Config values that hold unless the user states others.
        published: The config values of its paper, for :meth:`HyperSurvConfig.published`.
    """

    label: ClassVar[str] = ""
    citation: ClassVar[str] = ""
    modalities: ClassVar[tuple[str, ...] | None] = None
    micro_batches: ClassVar[bool] = False
    defaults: ClassVar[Mapping[str, Any]] = ALONE
    published: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, widths: Widths, outputs: int) -> None:
        super().__init__()
        self.widths, self.outputs = widths, outputs

    def forward(self, features: Features) -> Tensor | ModelOutput:
        """``(B, outputs)`` scores, higher for shorter survival, or a :class:`ModelOutput`."""
        raise NotImplementedError

    def training_losses(self, output: ModelOutput, outcomes: Outcomes) -> Mapping[str, Tensor]:
        """Loss terms that need the outcomes, each ``(B,)`` or their mean. Only training asks."""
        return {}

    def loss_weights(self) -> Mapping[str, float]:
        """The weights of its own terms, where ``config.loss_weights`` has none; else 1."""
        return {}

    def update(self, running: Mapping[str, Tensor]) -> None:
        """After each training pass, receive the sums of ``ModelOutput.running``.

        Assign new buffers, and change none in place: the backward pass may need the old ones.
        """

    def observe(self, features: Features) -> Tensor | None:
        """``(B, width)`` slide embeddings for BSS, from features that hold slides alone."""
        output = self(features)
        return output.embedding if isinstance(output, ModelOutput) else None


ModelClass = TypeVar("ModelClass", bound=type[Model])


def register_model(name: str) -> Callable[[ModelClass], ModelClass]:
    """A class decorator that makes a model available to configs.

    Args:
        name: Its name in ``config.model``. A name that another class holds is an error.
    """
    register = MODELS.decorator(name, Model)

    def decorate(model: ModelClass) -> ModelClass:
        register(model)
        model.label = vars(model).get("label", name)
        model.defaults = {**ALONE, **model.defaults}
        return model

    return decorate


def list_models() -> list[str]:
    """The names of the registered models, and of those that installed packages offer."""
    return MODELS.names()


def make_model(
    model: str | type[Model], widths: Widths, outputs: int, config: HyperSurvConfig
) -> Model:
    """A new model from its name or class, with the config's ``model_options``."""
    kind = MODELS.find(model) if isinstance(model, str) else model
    options = {"config": config} if takes(kind, "config") else {}
    built: Model = MODELS.build(model, widths, outputs, options=options | config.model_options)
    return built
