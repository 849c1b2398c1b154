"""What a model receives and returns: tensors, with no patient and no outcome among them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from hypersurv.core.errors import InputError, listing
from hypersurv.core.tokens import Tokens, masked_mean


@dataclass(eq=False)
class Feature:
    """One modality of a batch, padded. ``N`` is at least 1, even if nobody has the modality.

    Attributes:
        values: ``(B, N, width)`` standardised rows, zero at masked places.
        mask: ``(B, N)`` true for real rows, which come first.
        coords: Slides: ``(B, N, 2)`` each patch's position, NaN where unknown. ``None`` when no
            patient here has coordinates.
        slide: Slides: ``(B, N)`` which of the patient's slides each patch is from.
        groups: Genes: ``(B, groups)`` true for the groups in which a gene was measured.
        kinds: Reports: ``(B, N)`` 2 for a clause about the tumour, plus 1 for a negated one.
        terms: Reports: ``(B, widths.terms)`` TF-IDF weights of the text's words and pairs.
        facts: Reports: ``(B, widths.facts)`` standardised facts that the text states.
        padded: False if no place is masked. Reading it does not wait for the device.
        empty: True if every place is masked.
    """

    values: Tensor
    mask: Tensor
    _: KW_ONLY
    coords: Tensor | None = None
    slide: Tensor | None = None
    groups: Tensor | None = None
    kinds: Tensor | None = None
    terms: Tensor | None = None
    facts: Tensor | None = None
    padded: bool = True
    empty: bool = False

    @property
    def present(self) -> Tensor:
        """``(B,)`` true for the patients who have the modality."""
        return self.mask.any(dim=1)

    def mean(self) -> Tensor:
        """``(B, width)`` the mean of the real rows, zero for a patient without any."""
        return masked_mean(self.values, self.mask)


Features = Mapping[str, Feature]
"""By name: ``slides``, ``genes``, ``reports`` and each extra modality that training had."""


class Widths(dict[str, int]):
    """The width of each modality that training had, by name.

    Args:
        widths: Those widths, in the order slides, genes, reports, extras.
        gene_groups: Each group's columns in the genes' one row. Groups may overlap.
        terms: The width of the reports' ``terms``.
        facts: The width of the reports' ``facts``.
    """

    def __init__(
        self,
        widths: Mapping[str, int],
        gene_groups: Mapping[str, Sequence[int]] | None = None,
        terms: int = 0,
        facts: int = 0,
    ) -> None:
        super().__init__(widths)
        self.gene_groups = {name: list(own) for name, own in (gene_groups or {}).items()}
        self.terms, self.facts = terms, facts

    def __missing__(self, name: str) -> int:
        raise InputError(
            f"The model needs {name}, but its training patients and the config's modalities give "
            f"it {listing(self) or 'nothing'}."
        )


@dataclass(eq=False)
class ModelOutput:
    """A model's answer, with a row for each row of its features. All but ``scores`` is optional.

    Attributes:
        scores: ``(B, outputs)``; higher is worse.
        embedding: ``(B, width)`` what the scores are read from. It becomes ``Output.embedding``.
        attention: ``(B, N)`` weights over the patches that sum to 1, for heatmaps; or such weights
            by modality.
        losses: Terms to add to the loss by name, each ``(B,)`` or their mean. They are weighted by
            ``config.loss_weights`` and logged as ``train/<name>``.
        heads: Further ``(B, outputs)`` scores that train under the survival loss, weighted by
            ``config.unimodal_weight``. One named after a modality counts where that is present.
        stats: Samples whose mean over an epoch is logged as ``train/<name>``; NaN is skipped.
        running: Sums that :meth:`Model.update` receives, added up over a step and all devices.
        tokens: The last layer's tokens, if their entailment cones are to be drawn.
        intermediates: Anything that :meth:`Model.training_losses` needs.
    """

    scores: Tensor
    _: KW_ONLY
    embedding: Tensor | None = None
    attention: Tensor | Mapping[str, Tensor] | None = None
    losses: Mapping[str, Tensor] = field(default_factory=dict)
    heads: Mapping[str, Tensor] = field(default_factory=dict)
    stats: Mapping[str, Tensor] = field(default_factory=dict)
    running: Mapping[str, Tensor] = field(default_factory=dict)
    tokens: Tokens | None = None
    intermediates: Any = None


class Outcomes(NamedTuple):
    """What became of each row's patient.

    Attributes:
        time: ``(B,)`` float64 times in the model's unit, NaN without an outcome.
        event: ``(B,)`` true when the event was observed.
        bins: ``(B,)`` the bin of each time, below ``config.bins``.
        cohort: ``(B,)`` each patient's cohort, as a number.
    """

    time: Tensor
    event: Tensor
    bins: Tensor
    cohort: Tensor
